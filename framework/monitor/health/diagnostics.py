"""The numbers that health checks judge. They appear in the metrics under 'health/'."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box

from framework.collect.episode import Episode
from framework.core.masks import MASK_KEY, choice_counts
from framework.core.spaces import Spaces, is_bounded
from framework.data.rollout import Rollout
from framework.data.signals import STATE_KEY
from framework.data.store import Tensors
from framework.monitor.health.finding import Metrics
from framework.training.algorithm import Algorithm

# Up to each number of environment steps, the steps between two examinations. Most faults show early.
_INTERVAL_STEPS = {1000: 100, 20_000: 1000, math.inf: 2500}
_MIN_ROWS, _MAX_ROWS, _STEPS_PER_ROW = 32, 256, 8
NEARLY = 0.01  # continuous actions count as equal within this share of their range


class _Sample(NamedTuple):
    """Steps sampled from a rollout, one in each row."""

    frames: Tensors  # a stack of them for each row
    next_frame: Tensors
    columns: Tensors  # 'action', 'ended' and, if decisions have them, 'value' and a memory's state


class Diagnostics:
    """Computes the 'health/' metrics from finished episodes and, now and then, a sample of the rollout."""

    def __init__(self, algorithm: Algorithm, spaces: Spaces, rollout_size: int) -> None:
        self._algorithm, self._action_space = algorithm, spaces.action
        num_rows = min(
            rollout_size // _STEPS_PER_ROW, algorithm.memory_estimate.micro_batch_size or _MAX_ROWS, _MAX_ROWS
        )
        self._rows = np.random.default_rng(0).permutation(rollout_size)[: max(num_rows, _MIN_ROWS)]
        self._samples: list[_Sample] = []  # of several iterations, where one has too few steps to judge
        self._rewards: list[torch.Tensor] = []  # all since the last examination, as a large one may be rare

    def read(self, rollout: Rollout, episodes: Sequence[Episode], metrics: Metrics) -> dict[str, float]:
        """Return this iteration's 'health/' metrics. `metrics` holds its other numbers."""
        diagnostics = _returns([episode.total_reward for episode in episodes])
        self._rewards.append(
            rollout.reward if rollout.is_present is None else rollout.of_agents(rollout.reward)
        )
        if self._samples or _is_due(int(metrics["env_steps"]), rollout.num_env_steps):
            self._samples.append(_sample(rollout, self._rows))
        if len(self._samples) * len(self._rows) >= _MIN_ROWS:
            sample = _Sample(*map(_joined, zip(*self._samples, strict=True)))
            diagnostics |= self._examine(sample, torch.cat(self._rewards), metrics.get("health/entropy"))
            self._samples, self._rewards = [], []
        return {f"health/{name}": float(value) for name, value in diagnostics.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"samples": [tuple(each) for each in self._samples], "rewards": self._rewards}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._samples, self._rewards = [_Sample(*each) for each in state["samples"]], state["rewards"]

    @torch.no_grad()
    def _examine(self, sample: _Sample, rewards: torch.Tensor, entropy: float | None) -> dict[str, float]:
        algorithm, stack_size = self._algorithm, self._algorithm.transformer.stack_size
        before = {key: each.numpy()[stack_size - 1 :: stack_size] for key, each in sample.frames.items()}
        after = {key: each.numpy() for key, each in sample.next_frame.items()}
        columns = {name: each.numpy() for name, each in sample.columns.items()}
        network_input = algorithm.live_input(sample.frames)
        reward_sizes = np.abs(algorithm.transformer.transform_reward(rewards).numpy())

        diagnostics = _observations(before, after, ~columns["ended"]) | _input_peaks(network_input)
        diagnostics |= {"reward_peak": reward_sizes.max(), "reward_size": reward_sizes.mean()}
        if "value" in columns:
            diagnostics["value_size"] = np.abs(columns["value"]).mean()
        if algorithm.env_steps >= algorithm.needs.initial_env_steps:
            if algorithm.needs.state_size:
                network_input[STATE_KEY] = sample.columns[STATE_KEY].to(algorithm.device)
            greedy = algorithm.greedy_action(network_input).cpu().numpy()
            diagnostics |= _actions(
                self._action_space, columns["action"], greedy, before.get(MASK_KEY), entropy
            )
        return diagnostics


def _sample(rollout: Rollout, rows: np.ndarray) -> _Sample:
    if rollout.is_present is not None:
        steps = np.flatnonzero(rollout.is_present)
        rows = steps[rows * len(steps) // rollout.reward.numel()]

    def pick(column: torch.Tensor) -> np.ndarray:
        return column.numpy().reshape(-1, *column.shape[2:])[rows]

    columns = {"action": rollout.action, "ended": rollout.ended}
    if "value" in rollout.extras:
        columns["value"] = rollout.extras["value"]
    if STATE_KEY in rollout.signals:
        columns[STATE_KEY] = rollout.signals[STATE_KEY]
    return _Sample(
        rollout.frames.read(pick(rollout.frame_index)),
        rollout.frames.read(pick(rollout.next_frame_index)[:, -1]),
        {name: torch.from_numpy(pick(column)) for name, column in columns.items()},
    )


def _joined(parts: Sequence[Tensors]) -> Tensors:
    return (
        parts[0] if len(parts) == 1 else {key: torch.cat([each[key] for each in parts]) for key in parts[0]}
    )


def _is_due(env_steps: int, steps_per_iteration: int) -> bool:
    interval = next(interval for end, interval in _INTERVAL_STEPS.items() if env_steps < end)
    return env_steps % interval < steps_per_iteration or env_steps == steps_per_iteration


def _returns(returns: list[float]) -> dict[str, float]:
    """Summarise the returns of the episodes that ended in this iteration."""
    if not returns:
        return {}
    mean = statistics.fmean(returns)
    deviation = math.dist(returns, [mean] * len(returns)) / math.sqrt(len(returns))
    return {"return_mean": mean, "return_std": deviation, "return_max": max(returns)}


def _observations(
    before: dict[str, np.ndarray], after: dict[str, np.ndarray], goes_on: np.ndarray
) -> dict[str, float]:
    """Return each entry's size, its variety among the rows, and the share of steps that change it."""
    diagnostics = {}
    for key, entry in before.items():
        rows, next_rows = entry.reshape(len(entry), -1), after[key].reshape(len(entry), -1)
        diagnostics[f"observation_size/{key}"] = np.abs(rows[0], dtype=np.float64).mean()
        diagnostics[f"observation_variety/{key}"] = ((rows != rows[0]) | (next_rows != rows[0])).any(1).mean()
        if goes_on.any():
            diagnostics[f"observation_change/{key}"] = (rows != next_rows).any(1)[goes_on].mean()
    return diagnostics


def _input_peaks(network_input: Tensors) -> dict[str, float]:
    """Return each input's largest magnitude, with uint8 pixels scaled to [0, 1] as encoders do."""
    return {
        f"input_peak/{key}": entry.abs().max().item() / (255 if entry.dtype == torch.uint8 else 1)
        for key, entry in network_input.items()
        if key != MASK_KEY
    }


def _actions(
    space: Space, taken: np.ndarray, greedy: np.ndarray, mask: np.ndarray | None, entropy: float | None
) -> dict[str, float]:
    """Return statistics of the taken and the greedy actions, over the rows whose mask leaves a choice."""
    num_legal = None if isinstance(space, Box) else _count_legal(space, mask, len(taken))
    has_choice = np.ones(len(taken), bool) if num_legal is None else (num_legal > 1).any(1)
    if not has_choice.any():
        return {}
    diagnostics = {} if entropy is None else {"randomness": _randomness(entropy, space, num_legal)}
    for name, actions in (("action", taken), ("greedy_action", greedy)):
        diagnostics[f"top_{name}"], diagnostics[f"top_{name}_share"] = _most_common(
            actions[has_choice], space
        )
    if isinstance(space, Box):
        unit = _in_unit_range(greedy, space)[:, _has_range(space).ravel()]
        diagnostics["saturation"] = (np.abs(unit - 0.5) >= 0.5 - NEARLY).mean(0).max(initial=0)
    return diagnostics


def _count_legal(space: Space, mask: np.ndarray | None, num_rows: int) -> np.ndarray:
    """Return the number of legal choices, [row, action variable]."""
    counts = choice_counts(space).astype(int)
    if mask is None:
        return np.tile(counts, (num_rows, 1))
    return np.add.reduceat(mask != 0, counts.cumsum() - counts, axis=1, dtype=int)


def _most_common(actions: np.ndarray, space: Space) -> tuple[float, float]:
    """Return the median action as one number, and its share. A majority action is always the median."""
    rows = _in_unit_range(actions, space) if isinstance(space, Box) else actions.reshape(len(actions), -1)
    median = np.sort(rows, axis=0)[len(rows) // 2]
    return median.mean(), (np.abs(rows - median) <= NEARLY).all(1).mean()


def _in_unit_range(actions: np.ndarray, space: Box) -> np.ndarray:
    low, width = _low_and_width(space)
    return (actions.reshape(len(actions), -1) - low) / width


def _has_range(space: Box) -> np.ndarray:
    return is_bounded(space) & (space.high > space.low)


def _low_and_width(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return each dimension's lower bound and width. One with no range gets that of the heads, ±1."""
    has_range = _has_range(space)
    low, high = np.where(has_range, space.low, -1.0).ravel(), np.where(has_range, space.high, 1.0).ravel()
    return low, high - low


def _randomness(entropy: float, space: Space, num_legal: np.ndarray | None) -> float:
    """Rescale an entropy to 1 for a uniform policy and 0 for a deterministic one."""
    if num_legal is not None:
        return entropy / np.log(num_legal).sum(1).mean()
    assert isinstance(space, Box)
    width = _low_and_width(space)[1]
    return math.exp(min(0.0, (entropy - np.log(width).sum()) / len(width)))
