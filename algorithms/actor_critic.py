"""What PPO, PPG and imitation share: the network and how it acts. So each can start from another."""

import math
from dataclasses import replace

from gymnasium.spaces import Box
from torch import Tensor

from algorithms.teaching import disagreement
from framework.collect.collector import Decision
from framework.data.minibatch import Batch
from framework.data.recurrence import STATE_KEY
from framework.data.store import Tensors
from framework.networks.encoders import EncoderCtor
from framework.networks.policy_value import DisjointPolicyValueNetwork
from framework.training.algorithm import Algorithm, Setup
from framework.training.learner import Learner
from framework.training.micro_batches import activation_bytes_per_row, choose_micro_batch_size


class ActorCritic(Algorithm):
    """An algorithm with a `DisjointPolicyValueNetwork`, which explores by drawing from its policy."""

    has_aux_head = False
    has_separate_value_inputs = True
    _learner: Learner  # which a subclass builds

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
        self.recurrent_state_size = network.state_size
        state_space = (
            {STATE_KEY: Box(-math.inf, math.inf, (self.recurrent_state_size,))}
            if self.recurrent_state_size
            else {}
        )
        self._row_bytes = activation_bytes_per_row(network, setup.transformer.output_spaces | state_space)
        self.micro_batch_size: int = self.config.micro_batch_size or choose_micro_batch_size(
            self._row_bytes, self.device
        )
        self.network = network.to(self.device)
        self.explores_row_by_row = network.head.samples_row_by_row

    def explore(self, observation: Tensors) -> Decision:
        (policy, value, _), features = self.network.predict_with_features(observation)
        if not math.isfinite(policy.max()):
            raise self._learner.non_finite_error("the policy's output")
        distribution = self.network.head.distribution(policy)
        sample = distribution.sample()
        extras = {
            "policy": policy,
            "sample": sample,
            "log_prob": distribution.log_prob(sample),
            "value": value,
        }
        if self.network.cost_head is not None:
            extras["cost_value"] = self.network.cost_value(features)
        return Decision(self.network.head.action(sample), extras, features.next_state)

    def explore_with_advice(self, observation: Tensors, advice: Tensors, env_steps: int) -> Decision:
        decision = super().explore_with_advice(observation, advice, env_steps)
        gap = disagreement(
            self.network.head.greedy_action(decision.extras["policy"]), advice["teacher_action"]
        )
        return replace(decision, extras=decision.extras | {"disagreement": gap})

    def greedy_action(self, observation: Tensors) -> Tensor:
        return self.network.head.greedy_action(self.network(observation).policy)

    def value(self, observation: Tensors) -> Tensor:
        return self.network(observation).value

    def next_recurrent_state(self, observation: Tensors) -> Tensor:
        state = self.network.predict_with_features(observation)[1].next_state
        assert state is not None
        return state

    def _in_sequences(self, batch: Batch, length: int) -> Batch:
        """Return the batch so that a memory runs through each `length` rows, which no split then parts."""
        return replace(batch, sequence_length=length) if self.recurrent_state_size else batch

    def _warn_of_single_steps(self, length: int, setting: str) -> None:
        if self.recurrent_state_size and length == 1:
            self.warnings.append(
                f"with sequences of one step, no gradient tells the memory what to keep. Raise {setting} to "
                "the steps that it must bridge, and lower the mini_batch_size, which counts sequences."
            )
