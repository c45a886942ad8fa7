"""The batch of environments that the collector and evaluation step, and its in-process form."""

import contextlib
import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium
import numpy as np

from framework.collect import contract
from framework.collect.episode import Episode
from framework.collect.failures import EnvFailure, join_failures
from framework.collect.seeding import split_of
from framework.collect.step_checks import empty_mask_error, require_finite
from framework.core.errors import RunError
from framework.core.masks import MASK_KEY, is_empty
from framework.core.spaces import Arrays, as_action, flatten, leaf_spaces
from framework.data.signals import COST, PRESENT


@dataclass(frozen=True)
class StepBuffers:
    """The results of the latest step, as arrays [environment, ...]. The next step overwrites them."""

    stepped: Arrays  # the observation that the action led to, also when the episode ended there
    started: Arrays  # the first observation of the latest episode
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    signals: Arrays  # numbers from the step's info, by their keys there: the cost, and any others asked for

    def latest(self, rows: slice) -> Arrays:
        """Return a copy of the observations that the next actions of these rows answer, after a step."""
        has_ended = (self.terminated | self.truncated)[rows]
        latest = {key: each[rows].copy() for key, each in self.stepped.items()}
        for key, each in latest.items():
            each[has_ended] = self.started[key][rows][has_ended]
        return latest

    @classmethod
    def allocate(
        cls,
        space: gymnasium.Space,
        size: int,
        info_keys: Sequence[str] = (),
        zeros: Callable[..., Any] = np.zeros,
    ) -> "StepBuffers":
        def observations() -> Arrays:
            return {key: zeros((size, *(s.shape or ())), s.dtype) for key, s in leaf_spaces(space).items()}

        flags = zeros((size,), bool), zeros((size,), bool)
        signals = {key: zeros((size,), np.float32) for key in dict.fromkeys([COST, *info_keys])}
        return cls(observations(), observations(), zeros((size,), np.float32), *flags, signals)


class EnvBatch(Protocol):
    """Environments that step together, and write their results to `buffers`.

    `reset` and `step` raise `EnvFailure` when some of them fail. A world of many agents has several rows
    in all arguments and buffers: see `framework.collect.world_batch`.
    """

    buffers: StepBuffers
    is_busy: np.ndarray  # for each environment, whether its worker is still at a step

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Start an episode in each environment whose seed is not None, and fill its `buffers.started`."""

    def step(
        self,
        actions: np.ndarray,
        next_seeds: Sequence[int | None],
        is_active: np.ndarray | None = None,
        patience_seconds: float = math.inf,
    ) -> list[Episode]:
        """Step the environments, fill `buffers`, and return the episodes that ended.

        An environment whose episode ends starts the next within this call, so every step is a real
        transition. After an `EnvFailure`, none is busy.

        Args:
            actions: [environment, *action shape].
            next_seeds: the seed of each environment's next episode. With None it goes idle instead, and
                ignores further actions.
            is_active: [environment], which to step (default: all). A call with none active waits for the
                first busy one.
            patience_seconds: after so long with no answer, the call may leave some busy. Their results come
                with a later call.
        """

    def close(self) -> None: ...


class LocalBatch:
    """Environments stepped in turn in this process. They fill the given rows of the buffers."""

    def __init__(self, make_env: Callable[[], gymnasium.Env], rows: range, buffers: StepBuffers) -> None:
        self.buffers, self.is_busy = buffers, np.zeros(len(rows), bool)
        self._make_env, self._rows = make_env, rows
        first = make_env()
        self._num_seats = first.metadata.get("num_seats", 1) if PRESENT in buffers.signals else 1
        self._envs = {row: first if row == rows.start else make_env() for row in rows[:: self._num_seats]}
        self._observation_space, self._action_space = first.observation_space, first.action_space
        self._category_bounds = contract.category_bounds(self._observation_space)
        self._episodes: dict[int, Episode] = {}  # by row; an idle environment has none
        self._info: dict[str, Any] = {}  # of the latest step
        self._broken: set[int] = set()  # after an exception, an environment's state is not to be trusted

    def reset(self, seeds: Sequence[int | None]) -> None:
        starts = {row: seed for row in self._envs if (seed := seeds[row - self._rows.start]) is not None}
        if failures := self._start_all(starts):
            raise join_failures(failures)

    def step(
        self,
        actions: np.ndarray,
        next_seeds: Sequence[int | None],
        is_active: np.ndarray | None = None,
        patience_seconds: float = math.inf,
    ) -> list[Episode]:
        first, running, ended, failures = self._rows.start, self._episodes, [], []
        for row, env in self._envs.items():
            if (episode := running.get(row)) and (is_active is None or is_active[row - first]):
                episode.length += 1
                try:
                    if self._advance(env, episode, actions[row - first :]):
                        ended.append(episode)
                except (Exception, SystemExit) as error:
                    failures.append(self._failure(row, error, f"at step {episode.length} of {episode.name}"))
        require_finite(
            self.buffers.stepped,
            self.buffers.reward,
            slice(first, self._rows.stop),
            lambda row: running[row - row % self._num_seats],
        )
        if ended:
            rows = [running.pop(episode.env_index).env_index for episode in ended]
            failures += self._start_all(
                {row: seed for row in rows if (seed := next_seeds[row - first]) is not None}
            )
        if failures:
            raise join_failures(failures, ended)
        return ended

    def render(self) -> list[np.ndarray | None]:
        """Return the first environment's video frames since the last call, or [None] if it draws none."""
        env = self._envs[self._rows.start]
        try:
            pictures: Any = env.render() if env.render_mode else None
            pictures = pictures if isinstance(pictures, list) and pictures else [pictures]
            return [None if each is None else _as_pixels(each) for each in pictures]
        except Exception:
            raise RunError(_with_traceback("the environment failed to render")) from None

    def readings(self) -> dict[str, float]:
        """Return the numbers that the latest step offers for a video, as its info['readings']."""
        readings = self._info.get("readings")
        return (
            {str(name): each for name, each in readings.items() if isinstance(each, int | float)}
            if isinstance(readings, dict)
            else {}
        )

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _start_all(self, seeds: dict[int, int]) -> list[EnvFailure]:
        failures = []
        for row, seed in seeds.items():
            if row in self._broken:
                with contextlib.suppress(Exception):
                    self._envs[row].close()
                self._envs[row] = self._make_env()
                self._broken.remove(row)
            env, episode = self._envs[row], Episode(row, seed)
            options = {"split": split_of(seed)} if env.metadata.get("has_splits") else None
            try:
                self._begin(
                    env, episode, contract.first_observation(env, env.reset(seed=seed, options=options))
                )
                self._episodes[row] = episode
            except (Exception, SystemExit) as error:
                failures.append(self._failure(row, error, f"to reset with seed {seed}"))
        return failures

    def _begin(self, env: gymnasium.Env, episode: Episode, first: Any) -> None:
        """Take in what a reset has observed."""
        self._write_first(env, episode, first)

    def _advance(self, env: gymnasium.Env, episode: Episode, actions: np.ndarray) -> bool:
        """Step an environment whose rows come first in `actions`, and return whether its episode is over."""
        observation, reward, terminated, truncated, info = env.step(as_action(self._action_space, actions[0]))
        self._info = info
        self._write(self.buffers.stepped, episode.env_index, observation)
        self._note_step(env, episode, reward, terminated, truncated, info)
        return bool(terminated or truncated)

    def _write_first(self, env: gymnasium.Env, episode: Episode, observation: Any) -> None:
        row = episode.env_index
        self._write(self.buffers.started, row, observation)
        require_finite(self.buffers.started, None, slice(row, row + 1), lambda _: episode)
        self._check_observation(self.buffers.started, env, episode)

    def _note_step(
        self, env: gymnasium.Env, episode: Episode, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        row, buffers = episode.env_index, self.buffers
        buffers.reward[row] = reward = np.asarray(reward).item()
        buffers.terminated[row], buffers.truncated[row] = terminated, truncated
        episode.total_reward += float(reward)
        for key, signal in buffers.signals.items():
            if key != PRESENT:
                signal[row] = number = contract.signal(info, key)
            if key == COST and info and COST in info:
                episode.metrics[COST] = episode.metrics.get(COST, 0.0) + number
        if terminated or truncated:
            episode.metrics = (own := contract.episode_metrics(env, info)) | episode.metrics | own
            episode.places, episode.failure = contract.places(info), contract.failure(info)
        if not terminated:  # after a truncation, the best legal action still gives the value
            self._check_observation(buffers.stepped, env, episode)

    def _failure(self, row: int, error: BaseException, when: str) -> EnvFailure:
        contract.raise_if_a_mistake(self._envs[row], error)
        self._broken.add(row)
        return EnvFailure(
            _with_traceback(f"environment {row // self._num_seats} failed {when}"), raised=[row]
        )

    def _check_observation(self, arrays: Arrays, env: gymnasium.Env, episode: Episode) -> None:
        contract.require_known_categories(self._category_bounds, arrays, episode.env_index, episode)
        if MASK_KEY in arrays and is_empty(arrays[MASK_KEY][episode.env_index], self._action_space):
            raise empty_mask_error(contract.name_of(env), episode)

    def _write(self, arrays: Arrays, row: int, observation: Any) -> None:
        for key, array in flatten(self._observation_space, observation).items():
            arrays[key][row] = array


def _as_pixels(picture: Any) -> np.ndarray:
    pixels = np.asarray(picture)
    if pixels.dtype.kind == "f":
        raise TypeError(f"render() must give integers from 0 to 255, not {pixels.dtype}.")
    return pixels.astype(np.uint8)


def _with_traceback(what: str) -> str:
    return f"{what}:\n{traceback.format_exc().rstrip()}"
