"""What PPO, PPG and imitation share: the network and how it acts. So each can start from another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gymnasium.spaces import Box
from torch import Tensor

from algorithms.base import GradientAlgorithm
from framework.collect.collector import Decision
from framework.data.minibatch import Batch
from framework.data.rollout import Rollout
from framework.data.signals import PRESENT, STATE_KEY
from framework.data.store import Tensors
from framework.networks.encoders import EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork, Features, Prediction
from framework.training.algorithm import Needs, Setup
from framework.training.logger import Logger
from framework.training.micro_batches import activation_bytes_per_row


class Part:
    """Something that a conf adds to PPO's update, such as a teacher. Each hook does nothing by default."""

    signals: Sequence[str] = ()  # that it learns from

    def extras(self, features: Features) -> Tensors:
        """Return what the rollout should keep of each step, [batch, ...]."""
        return {}

    def prepare(self, rollout: Rollout, columns: Tensors, env_steps: int, logger: Logger) -> Tensors:
        """Return the columns, [time, environment, ...], that it adds to the minibatches or replaces."""
        return {}

    def policy_terms(self, batch: Batch, policy: Tensor, env_steps: int) -> dict[str, tuple[float, Tensor]]:
        """Return its terms of the loss by name, each as its weight and its mean over the batch."""
        return {}

    def value_terms(self, batch: Batch, features: Features) -> Tensors:
        """Return the mean errors of its own value heads, which weigh as the value's error does."""
        return {}


class ActorCritic(GradientAlgorithm):
    """An algorithm with a `DisjointPolicyValueNetwork`, which explores by drawing from its policy."""

    has_aux_head = False
    parts: Sequence[Part] = ()

    def __init__(self, setup: Setup, encoding_network_ctor: EncoderCtor) -> None:
        super().__init__(setup)
        policy_entries, value_entries = self.config.policy_entries, self.config.value_entries
        network = DisjointPolicyValueNetwork(
            setup.input_spaces(policy_entries),
            setup.spaces.action,
            encoding_network_ctor,
            self.has_aux_head,
            value_input_spaces=setup.input_spaces(value_entries) if value_entries else None,
            memory_ctor=self.config.memory_ctor,
        )
        self.needs = Needs(state_size=network.state_size, value_entries=True)
        state = {STATE_KEY: Box(-math.inf, math.inf, (network.state_size,))} if network.state_size else {}
        self._size_micro_batches(activation_bytes_per_row(network, setup.transformer.output_spaces | state))
        self.network = network.to(self.device)
        self.explores_row_by_row = network.head.samples_row_by_row

    def explore(self, observation: Tensors) -> Decision:
        (policy, value, _), features = self.network.predict_with_features(observation)
        if not math.isfinite(policy.max()):
            raise self.learner.non_finite_error("the policy's output")
        distribution = self.network.head.distribution(policy)
        sample = distribution.sample()
        extras = {
            "policy": policy,
            "sample": sample,
            "log_prob": distribution.log_prob(sample),
            "value": value,
        }
        for part in self.parts:
            extras |= part.extras(features)
        return Decision(self.network.head.action(sample), extras, features.next_state)

    def greedy_action(self, observation: Tensors) -> Tensor:
        return self.network.head.greedy_action(self.network(observation).policy)

    def value(self, observation: Tensors) -> Tensor:
        return self.network(observation).value

    def next_recurrent_state(self, observation: Tensors) -> Tensor:
        state = self.network.predict_with_features(observation)[1].next_state
        assert state is not None
        return state

    def predict(self, batch: Batch) -> tuple[Prediction, Features]:
        return self.network.predict_with_features(self.stored_input(batch))

    def predict_for_agents(self, batch: Batch) -> tuple[Batch, Prediction, Features]:
        """Return the batch and what `predict` does, less the empty seats that a memory ran through."""
        prediction, features = self.predict(batch)
        if PRESENT not in batch.columns:
            return batch, prediction, features
        rows = batch[PRESENT].cpu()
        policy, value, aux_value = prediction
        return (
            batch.select(rows),
            Prediction(policy[rows], value[rows], None if aux_value is None else aux_value[rows]),
            Features(features.policy[rows], features.value[rows]),
        )

    def next_values(self, rollout: Rollout, value: Tensor, predict: Callable[[Batch], Tensor]) -> Tensor:
        """Return the value of the observation after each step from those before, both [time, environment].

        Acting has computed most of them. `predict` runs only for truncations and the rollout's last step.
        """
        next_value, unseen = value.roll(-1, dims=0), rollout.truncated.clone()
        unseen[-1] = True
        next_value[unseen] = self.learner.predict(rollout.after(unseen), predict)
        return next_value

    def _in_sequences(self, batch: Batch, length: int) -> Batch:
        """Return the batch so that a recurrent layer runs through each `length` rows, never split."""
        return replace(batch, sequence_length=length) if self.needs.state_size else batch

    def _plan_sequences(self, num_rows: int, length: int, setting: str) -> None:
        """Plan for minibatches of so many rows, in sequences whose `length` that setting gives."""
        self._plan_minibatch(num_rows, length if self.needs.state_size else 1)
        if self.needs.state_size and length == 1:
            self.warnings.append(
                f"with sequences of one step, no gradient tells the memory what to keep. Raise {setting} to "
                "the steps that it must bridge, and lower the mini_batch_size, which counts sequences."
            )
