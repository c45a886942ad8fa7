"""Worlds as a batched simulator. A task adds its scenarios, how its episodes start, and its reward."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from envs.driving import OUTCOMES
from envs.sim.actions import Actions
from envs.sim.observations import Observer, allocate, surroundings_of
from envs.sim.queries import idm_controls, route_completions
from envs.sim.restarts import Restarts
from envs.sim.scenario import Atlas, Record, Records
from envs.sim.scene import Scene, Surroundings
from envs.sim.state import SEAT, SUCCESS, TIMEOUT, State, named_fields
from envs.sim.stepping import step_worlds
from envs.sim.video import draw_observed
from framework.collect.batched import BatchedSimulator, OnProgress
from framework.core.spaces import Arrays, unflatten

COMPILER_BYTES = 250e6  # for the memory plan, as measured with benchmarks/memory/plan.py
# So many worlds are stepped and then observed together, while the processor's cache holds them.
_WORLDS_PER_SHARE, _MIN_ROWS_PER_SHARE = 80, 16


class Simulator(BatchedSimulator):
    """Steps, observes and rewards the seats of many worlds.

    Args:
        space: that of the observers' entries together.
        rules: a record of `RULES`.
        term_names: those of `reward_terms`, in order.
        terms_look_around: whether a term may read more of a `Scene` than the ego's motion.
    """

    name = "the simulator"
    drivers: Sequence[str] = ("IDM",)
    num_seats = 1  # in each world
    restart_share = 0.0  # of the worlds

    def __init__(
        self,
        observers: Sequence[Observer],
        space: Space,
        actions: Actions,
        action_repeat: int,
        rules: Record,
        term_names: Sequence[str],
        terms_look_around: bool = False,
    ) -> None:
        self._observers, self._space, self._actions = observers, space, actions
        self._action_repeat, self._rules, self._terms_look_around = action_repeat, rules, terms_look_around
        self._sum_names = ["speed", *(f"reward_{name}" for name in term_names)]
        self.trail_steps = max(each.trail_steps for each in observers)
        self._threads: ThreadPoolExecutor | None = None

    @abc.abstractmethod
    def load_scenarios(self, num_processes: int, on_progress: OnProgress) -> tuple[Atlas, int]:
        """Return the scenarios, and the most agents that a world holds."""

    @abc.abstractmethod
    def start_episodes(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> None:
        """Fill these rows' worlds in `state`."""

    @abc.abstractmethod
    def reward_terms(self, steps: Records, scene: Scene, difficulties: np.ndarray) -> Mapping[str, Any]:
        """Return each term for simulator steps, which come as seats and as a scene, [step]."""

    def start(self, size: int, num_threads: int, on_progress: OnProgress) -> None:
        atlas, num_slots = self.load_scenarios(num_threads, on_progress)
        on_progress(f"compiling {self.name}", 0, 0)
        # A spare episode calls each kernel, so that no step of training waits for the compiler.
        self._make_room(atlas, num_slots, self.num_seats, 1)
        rows, actions = np.arange(self.num_seats), self._actions.space
        self.reset(rows, rows, np.ones(len(rows)))
        self.step(np.zeros((len(rows), *(actions.shape or ())), actions.dtype))
        self.episode_metrics(rows[:1])
        self._make_room(self.state.atlas, num_slots, size, num_threads)

    def starts_a_world(self, rows: np.ndarray) -> np.ndarray:
        """Return which rows of a reset start their world anew."""
        return np.ones(len(rows), bool)

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        is_new = self.starts_a_world(rows)
        self.start_episodes(rows, seeds, difficulties)
        if self._restarts:
            self._restarts.start(rows[is_new] // self.num_seats, seeds[is_new])
        self._frames: list[np.ndarray] | None = None  # kept from an episode's first `render` on
        self._difficulties[rows], self._sums[:, rows] = difficulties, 0.0
        self._observe(observation := allocate(self._space, len(rows)), rows)
        return unflatten(self._space, observation)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """A row whose episode is over stays as it is, and earns nothing."""
        seats = self.state.seats
        self._controls = np.ascontiguousarray(self._controls_for(actions)).reshape(*seats.shape, 2)
        if self._restarts:
            self._restarts.before_step()
        self._in_threads(self._step_share)
        if self._restarts:
            self._is_cut = self._restarts.after_step(self._action_repeat)
        outcome = seats["outcome"].ravel()
        terminated = (outcome >= SUCCESS) & (outcome < TIMEOUT)
        truncated = (outcome == TIMEOUT) | (self._is_cut.repeat(self.num_seats) & ~terminated)
        return unflatten(self._space, self._observation), self._reward(), terminated, truncated

    def logged(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self._restarts.is_restarted[rows // self.num_seats]] if self._restarts else rows

    def advise(self, driver: str, rows: np.ndarray) -> np.ndarray:
        return self._actions.action_for(
            idm_controls(self.state, rows), self.state.seats["speed"].ravel()[rows]
        )

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        seats = self.state.seats.reshape(-1)[rows]
        metrics = {name: seats["outcome"] == outcome for outcome, name in enumerate(OUTCOMES, SUCCESS)}
        metrics |= dict(zip(self._sum_names, self._sums[:, rows], strict=True))
        metrics["speed"] = metrics["speed"] / seats["num_steps"]
        return metrics | {"route_completion": np.where(metrics["success"], 1.0, self._completions(rows))}

    def render(self) -> list[np.ndarray]:
        frames, self._frames = self._frames or [self.draw(0)], []
        return frames

    def draw(self, row: int) -> np.ndarray:
        return draw_observed(self._observers, self.state, row)

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(each.copy()) for name, each in self._fields().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, each in self._fields().items():
            each[...] = state[name].numpy()

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()

    def _completions(self, rows: np.ndarray) -> np.ndarray:
        return route_completions(self.state, rows)

    def _controls_for(self, actions: np.ndarray) -> np.ndarray:
        return self._actions.controls(actions, self.state.seats["speed"].ravel()).clip(-1, 1)

    def _fields(self) -> Arrays:
        fields = named_fields(self._world_arrays()) | {"difficulties": self._difficulties, "sums": self._sums}
        return fields | (self._restarts.fields() if self._restarts else {})

    def _world_arrays(self) -> dict[str, Records]:
        """Return all that a world is, as records [world, ...]."""
        return {name: each for name, each in self.state._asdict().items() if name != "atlas" and each.size}

    @functools.cached_property
    def _restarts(self) -> Restarts | None:
        return Restarts(self.restart_share, self._world_arrays()) if self.restart_share else None

    def _make_room(self, atlas: Atlas, num_slots: int, size: int, num_threads: int) -> None:
        self.close()
        num_worlds = size // self.num_seats
        self.state = State.allocate(atlas, num_worlds, num_slots, self.num_seats, self.trail_steps)
        self.steps = np.zeros((self._action_repeat, num_worlds, self.num_seats), SEAT)  # of the latest action
        self._around = Surroundings.allocate(self._action_repeat, size * self._terms_look_around)
        vars(self).pop("_restarts", None)  # they are made at first use, when a subclass has its arrays too
        self._difficulties, self._is_cut = np.ones(size), np.zeros(num_worlds, bool)
        self._sums = np.zeros((len(self._sum_names), size))  # over each episode so far
        self._observation = allocate(self._space, size)
        count = max(
            num_worlds // _WORLDS_PER_SHARE + 1, min(num_threads, num_worlds, size // _MIN_ROWS_PER_SHARE)
        )
        self._shares, self._num_threads = (
            np.array_split(np.arange(num_worlds), count),
            min(num_threads, count),
        )
        self._threads = ThreadPoolExecutor(self._num_threads, "simulator")

    def _in_threads(self, work: Callable[[np.ndarray], None]) -> None:
        shares = iter(self._shares)  # each thread takes the next

        def take_shares() -> None:
            for share in shares:
                work(share)

        assert self._threads, "start it first"
        others = [self._threads.submit(take_shares) for _ in range(self._num_threads - 1)]
        take_shares()
        for other in others:
            other.result()

    def _step_share(self, worlds: np.ndarray) -> None:
        first, end = worlds[0] * self.num_seats, (worlds[-1] + 1) * self.num_seats
        rows = np.arange(first, end)
        stride = 1 if self._terms_look_around or self._frames is not None else self._action_repeat
        for step in range(0, self._action_repeat, stride):
            self._step_worlds(worlds, self.steps[step : step + stride])
            if self._terms_look_around:
                surroundings_of(self.state, rows, Surroundings(*(it[step, first:end] for it in self._around)))
            if self._frames is not None and worlds[0] == 0 and self.steps[step, 0, 0]["has_stepped"]:
                self._frames.append(self.draw(0))
        self._observe({key: each[first:end] for key, each in self._observation.items()}, rows)

    def _step_worlds(self, worlds: np.ndarray, steps: Records) -> None:
        step_worlds(self.state, self._rules, worlds, self._controls, steps)

    def _observe(self, out: Arrays, rows: np.ndarray) -> None:
        for observer in self._observers:
            observer.observe_into(out, self.state, rows)

    def _reward(self) -> np.ndarray:
        """Return each row's reward, over the steps of the latest action that its episode lasted."""
        steps = self.steps.reshape(-1)
        scene = Scene(steps, lambda: Surroundings(*(it.reshape(-1, *it.shape[2:]) for it in self._around)))
        terms = self.reward_terms(steps, scene, np.tile(self._difficulties, self._action_repeat))
        values = np.zeros((len(self._sums), len(steps)), np.float32)
        for row, each in zip(values, (scene.speed, *terms.values()), strict=True):
            row[:] = each
        values[:, np.flatnonzero(~steps["has_stepped"])] = 0.0
        sums = values.reshape(len(values), self._action_repeat, -1).sum(1, float)
        self._sums += sums
        return sums[1:].sum(0)
