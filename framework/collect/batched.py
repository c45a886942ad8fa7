"""Simulators that step many environments in one call: their interface, and its adapter for the collector."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from framework.collect import contract
from framework.collect.advice import ADVISED_ACTION, with_advice
from framework.collect.curriculum import difficulty_of
from framework.collect.env_batch import StepBuffers
from framework.collect.episode import Episode, Failure
from framework.collect.step_checks import empty_mask_error, require_finite
from framework.core.masks import MASK_KEY, is_empty
from framework.core.spaces import Arrays, Spaces, entries_of
from framework.data.signals import COST, UNLOGGED

OnProgress = Callable[[str, int, int], None]  # takes a phase's name, how much is done, and the total


class BatchedSimulator(abc.ABC):
    """A fast stand-in for an environment in training. Evaluation still runs the environment itself.

    The environment's `metadata['batched_simulator']` is a function without arguments that returns one. It is
    called when a conf is checked, so the constructor should be cheap, and raise `UserError` for a setting
    that the simulator cannot follow. Observations are those of the environment, with a leading axis on each
    array. The trainer copies them, so the arrays may be reused.

    With many agents, a row is a seat, and `signals` says which are `PRESENT`. A vacancy is an episode that
    terminates when an agent arrives.
    """

    name = "the batched simulator"  # in messages
    warnings: Sequence[str] = ()  # shown at the start of a run
    drivers: Sequence[str] = ()  # those of the environment that can `advise` here too

    @abc.abstractmethod
    def start(self, size: int, num_threads: int, on_progress: OnProgress) -> None:
        """Allocate `size` environments. A slow start can show its progress."""

    @abc.abstractmethod
    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        """Start an episode in each of `rows`, and return their first observations, [len(rows), ...].

        The first call has all rows. Seeds are below 2**31, and difficulties are 1 without a curriculum.
        """

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """Step every environment, and return observations, rewards, terminated and truncated, [size, ...].

        Where an episode ends, return its true last observation: the trainer resets that row next.
        """

    def costs(self) -> np.ndarray | None:
        """Return each environment's cost in the latest step, [size], if the task has one."""
        return None

    def signals(self) -> Arrays:
        """Return what the environment's `info` would hold after the latest step, each [size]."""
        return {} if (costs := self.costs()) is None else {COST: costs}

    def logged(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the rows that have just ended whose episodes belong in the run's metrics."""
        return rows

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        """Return the outcomes (bools) and measures of the episodes that just ended, each [len(rows)]."""
        return {}

    def failure(self, row: int) -> Failure | None:
        """Return why the episode that has just ended in a row failed, for a scorecard."""
        return None

    def advise(self, driver: str, rows: np.ndarray) -> np.ndarray:
        """Return the action that one of `drivers` would take next in each of `rows`."""
        raise NotImplementedError

    def render(self) -> Sequence[np.ndarray | None]:
        """Return the first environment's video frames since the last call."""
        return [None]

    def state_dict(self) -> dict[str, Any] | None:
        """Return a copy of all state, as tensors and built-in values, for an exact resume.

        It is called after each rollout. With None, a continued run truncates the episodes in flight.
        """
        return None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned. It is called after `start`, in place of the first reset."""
        raise NotImplementedError

    def memory_bytes(self, size: int, num_threads: int) -> float:
        """Return the most that `size` environments take, also as they start, for the memory plan."""
        return 20e3 * size

    def memory_setting(self, size: int, num_threads: int) -> str:
        """Return the setting that accounts for most of `memory_bytes`, for the plan to name."""
        return "create_environment.num_parallel_environments"

    def close(self) -> None:  # noqa: B027
        """Release whatever `start` took."""


class SimulatorBatch:
    """A started `BatchedSimulator` as an `EnvBatch`. It totals each episode, and checks each step."""

    def __init__(
        self,
        simulator: BatchedSimulator,
        name: str,
        spaces: Spaces,
        size: int,
        has_curriculum: bool = False,
        info_keys: Sequence[str] = (),
        advisor: str | None = None,
    ) -> None:
        space = with_advice(spaces.observation, spaces.action) if advisor else spaces.observation
        self.buffers, self.is_busy = StepBuffers.allocate(space, size, info_keys), np.zeros(size, bool)
        self.simulator, self.close, self.render = simulator, simulator.close, simulator.render
        self._name, self._spaces, self._has_curriculum, self._advisor = name, spaces, has_curriculum, advisor
        self._is_running = np.ones(size, bool)
        self._category_bounds = contract.category_bounds(spaces.observation)
        self._accounts = {
            "seeds": np.zeros(size, np.int64),
            "returns": np.zeros(size),
            "lengths": np.zeros(size, np.int64),
            "costs": np.zeros(size),
        }

    def reset(self, seeds: Sequence[int | None]) -> None:
        self._is_running[:] = False
        self._start(np.arange(len(seeds)), np.array(seeds, np.int64))

    def step(
        self,
        actions: np.ndarray,
        next_seeds: Sequence[int | None],
        is_active: np.ndarray | None = None,
        patience_seconds: float = math.inf,
    ) -> list[Episode]:
        assert is_active is None or is_active.all(), "a batched simulator steps all at once"
        buffers = self.buffers
        observation, reward, buffers.terminated[:], buffers.truncated[:] = self.simulator.step(actions)
        stepped = self._write(buffers.stepped, slice(None), observation)
        buffers.reward[:] = reward
        self._accounts["returns"] += reward
        self._accounts["lengths"] += 1
        signals = self.simulator.signals()
        for key, buffer in buffers.signals.items():
            if key not in signals and key not in (COST, UNLOGGED):
                raise contract.missing_signal_error(key)
            buffer[:] = signals.get(key, 0)
        self._accounts["costs"] += signals.get(COST, 0)
        self._check(stepped, buffers.reward, ~buffers.terminated, self._episode)

        rows = np.flatnonzero((buffers.terminated | buffers.truncated) & self._is_running)
        episodes = self._finished(logged := self.simulator.logged(rows), COST in signals)
        if UNLOGGED in buffers.signals:
            buffers.signals[UNLOGGED][np.setdiff1d(rows, logged)] = True
        self._is_running[rows] = False
        if starts := [(row, next_seeds[row]) for row in rows.tolist() if next_seeds[row] is not None]:
            self._start(*np.array(starts, np.int64).T.copy())
        return episodes

    def readings(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any] | None:
        """Return a copy of the episodes in flight, or None if the simulator cannot save them."""
        if (state := self.simulator.state_dict()) is None:
            return None
        return {"simulator": state, **{name: torch.tensor(each) for name, each in self._accounts.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.simulator.load_state_dict(state["simulator"])
        self._accounts = {name: state[name].numpy().copy() for name in self._accounts}

    def _start(self, rows: np.ndarray, seeds: np.ndarray) -> None:
        accounts, self._is_running[rows] = self._accounts, True
        for name, account in accounts.items():
            account[rows] = seeds if name == "seeds" else 0
        difficulties = difficulty_of(seeds) if self._has_curriculum else np.ones(len(rows))
        started = self._write(self.buffers.started, rows, self.simulator.reset(rows, seeds, difficulties))
        self._check(started, None, True, lambda place: self._episode(int(rows[place])))

    def _finished(self, rows: np.ndarray, has_costs: bool) -> list[Episode]:
        episodes = [self._episode(row) for row in rows.tolist()]
        if episodes:
            columns = {COST: self._accounts["costs"][rows]} if has_costs else {}
            columns = {**(own := self.simulator.episode_metrics(rows)), **columns, **own}
            metrics = {name: contract.metric_column(name, each, len(rows)) for name, each in columns.items()}
            for place, episode in enumerate(episodes):
                episode.metrics = {name: column[place] for name, column in metrics.items()}
                episode.failure = self.simulator.failure(episode.env_index)
        return episodes

    def _episode(self, row: int) -> Episode:
        return Episode(row, *(self._accounts[name][row].item() for name in ("seeds", "returns", "lengths")))

    def _write(self, arrays: Arrays, rows: np.ndarray | slice, observation: Any) -> Arrays:
        """Copy a batch of observations into `rows`, and return those rows, in the spaces' dtypes."""
        for key, entry in entries_of(self._spaces.observation, observation).items():
            arrays[key][rows] = entry
        if self._advisor:
            arrays[ADVISED_ACTION][rows] = self.simulator.advise(
                self._advisor, np.arange(len(self.is_busy))[rows]
            )
        return {key: each[rows] for key, each in arrays.items()}

    def _check(
        self,
        arrays: Arrays,
        reward: np.ndarray | None,
        needs_action: np.ndarray | bool,
        episode_in: Callable[[int], Episode],
    ) -> None:
        require_finite(arrays, reward, slice(None), episode_in)
        for key, (low, high) in self._category_bounds.items():
            is_unknown = ((arrays[key] < low) | (arrays[key] > high)).reshape(len(arrays[key]), -1).any(1)
            for place in np.flatnonzero(is_unknown & needs_action).tolist():
                contract.require_known_categories(self._category_bounds, arrays, place, episode_in(place))
        if MASK_KEY in arrays:
            is_stuck = is_empty(arrays[MASK_KEY], self._spaces.action) & needs_action
            if is_stuck.any():
                raise empty_mask_error(self._name, episode_in(int(is_stuck.argmax())))
