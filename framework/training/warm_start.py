"""Starts an algorithm from another's weights, if it then acts as that one does."""

import contextlib
import inspect
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from framework.config import registry
from framework.config.conf import Conf
from framework.config.snapshot import describe_changes, learning_settings
from framework.config.syntax import Binding
from framework.core.errors import UserError
from framework.core.random_observations import draw_observations
from framework.core.spaces import describe_misfit
from framework.data.signals import STATE_KEY
from framework.training.algorithm import Algorithm, has_trained_values, initial_state, policy_value_network
from framework.training.policy import Policy

_NUM_PROBES = 32
_TOLERANCE = 1e-4
_NETWORK_CTORS = ("encoding_network_ctor", "data_transformer_ctor", "memory_ctor")


class MisfitError(Exception):
    """The algorithm cannot act as the policy does. The message says how they differ."""


def warm_start(algorithm: Algorithm, source: Policy) -> str:
    """Load each of the source's tensors that fits, and return a line on what was loaded and what is new.

    Names and shapes do not tell whether weights mean the same, so both then act on random observations.
    """
    target = Policy(algorithm, algorithm.spaces)
    if misfit := describe_misfit(source.acting_spaces, target.acting_spaces, "it", "this run's policy"):
        raise MisfitError(misfit)
    ours, theirs = algorithm.state_dict(), source.algorithm.state_dict()
    fitting = {name: each for name, each in theirs.items() if name in ours and ours[name].shape == each.shape}
    new, left_out = _parts(ours.keys() - fitting), _parts(theirs.keys() - ours)
    unmatched = f" It has no weights that fit {new or left_out}." if new or left_out else ""
    algorithm.load_state_dict(ours | fitting)

    new_outputs, old_outputs = _outputs(target, target), _outputs(source, target)
    # Greedy actions alone can agree by chance, so then every tensor must fit.
    if new_outputs.keys() != old_outputs.keys() or (unmatched and not policy_value_network(algorithm)):
        raise MisfitError(f"it has another kind of network or action head.{unmatched}".rstrip("."))
    values, old_values = new_outputs.pop("value"), old_outputs.pop("value")
    for name, now in new_outputs.items():
        if not _agree(before := old_outputs[name], now):
            worst = (now - before).abs().argmax()
            change = f"{name} of {before.flatten()[worst]:.3g} became {now.flatten()[worst]:.3g}"
            raise MisfitError(f"its weights act differently here: {change}.{unmatched}".rstrip("."))
    has_values = has_trained_values(source.algorithm) and _agree(old_values, values)
    notes = [
        f"{len(fitting)} of {len(ours)} tensors loaded, and it acts the same",
        *([f"new: {new}"] if new else []),
        *([f"left out: {left_out}"] if left_out else []),
        *([] if has_values else ["its values differ or are untrained, so warm them up"]),
    ]
    return "; ".join(notes)


@contextlib.contextmanager
def refusing_misfit(source: str, its_conf: Conf, conf: Conf) -> Iterator[None]:
    """Turn a `MisfitError` into a `UserError` that lists where the two confs' networks differ."""
    try:
        yield
    except MisfitError as misfit:
        there, now = (_network_settings(each) for each in (its_conf, conf))
        raise UserError(
            f"{source} does not fit this run: {misfit}. TrainerConfig.initial_policy needs the same spaces, "
            "encoder, head and transformers. To learn from any other policy, make it TrainerConfig.teacher."
            + "".join(f"\n  {change}" for change in describe_changes(there, now)),
            "TrainerConfig.initial_policy",
        ) from None


def _network_settings(conf: Conf) -> dict[str, str]:
    def shapes_a_network(binding: Binding) -> bool:
        owner = registry.target(binding.name)
        is_part = inspect.isclass(owner) and issubclass(owner, nn.Module) and not issubclass(owner, Algorithm)
        return is_part or binding.parameter in _NETWORK_CTORS

    return {
        key: each for key, each in learning_settings(conf).items() if shapes_a_network(conf.bindings[key])
    }


@torch.no_grad()
def _outputs(policy: Policy, probed: Policy) -> dict[str, Tensor]:
    """Return what a policy makes of random observations from the spaces of `probed`, by name."""
    algorithm, stack_size = policy.algorithm, policy.algorithm.transformer.stack_size
    num_rows = _NUM_PROBES * stack_size
    entries = draw_observations(probed.spaces.observation, probed.action_space, (num_rows,))
    frames = {key: torch.from_numpy(each) for key, each in entries.items()}
    frames = policy.critic_blanks(num_rows) | frames | initial_state(algorithm, _NUM_PROBES)
    observation = algorithm.live_input(frames)
    if algorithm.needs.state_size:  # an empty state would hide the weights that read it
        observation[STATE_KEY] = algorithm.next_recurrent_state(observation)
    outputs = {
        "an action": algorithm.greedy_action(observation),
        "value": algorithm.transformer.restore_value(algorithm.value(observation)),
    }
    if network := policy_value_network(algorithm):
        outputs[f"a parameter of its {network.head.family} distribution"] = network(observation).policy
    return {name: each.cpu().double() for name, each in outputs.items()}


def _agree(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=_TOLERANCE, atol=_TOLERANCE)


def _parts(names: Iterable[str]) -> str:
    """Return the modules that hold these tensors, such as 'network.aux_head'."""
    return ", ".join(sorted({".".join(name.split(".")[:2]) for name in names if "." in name}))
