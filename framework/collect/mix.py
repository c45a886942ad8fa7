"""`task_mix`: several tasks with the same spaces as one environment, with metrics for each."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import gin
import gymnasium
import numpy as np

from framework.collect.batched import BatchedSimulator, OnProgress
from framework.collect.contract import episode_metrics
from framework.collect.factory import call_loader
from framework.collect.suite import Suite
from framework.core.annotations import Positive, Scored
from framework.core.errors import UserError, suggest
from framework.core.spaces import Arrays, entries_of, unflatten
from framework.data.signals import COST

_SETTING = "task_mix.tasks"
_SILVER_RATIO = 2**0.5  # its multiples spread any seeds evenly, and unlike any count of scenarios


@gin.configurable(denylist=["env_name", "render_mode"])
def task_mix(
    env_name: str,
    tasks: Mapping[str, Callable[..., gymnasium.Env]] = gin.REQUIRED,
    weights: Scored[Mapping[str, Positive] | None] = None,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """Load each task under `env_name`, and let an episode's seed pick one.

    Args:
        tasks: loaders by name, usually one suite in several scopes: {'dense': @dense/suite_metadrive.load}.
        weights: how often a task comes, by name. The default is 1.
    """
    if len(tasks) < 2 or not all(re.fullmatch(r"\w+", name) for name in tasks):
        raise UserError("a mix needs two tasks or more, named with letters, digits and _.", _SETTING)
    for name in (weights or {}).keys() - tasks.keys():
        raise UserError(f"the mix has no task '{name}'. {suggest(name, tasks)}", "task_mix.weights")
    shares = np.array([(weights or {}).get(name, 1.0) for name in tasks])
    envs = {name: call_loader(load, env_name, render_mode) for name, load in tasks.items()}
    if any(Suite.of(each).num_seats for each in envs.values()):
        raise UserError("a mix takes only tasks with one agent. Draw the task in your own reset.", _SETTING)
    return MixedEnv(envs, shares / shares.sum())


class MixedEnv(gymnasium.Env):
    def __init__(self, envs: Mapping[str, gymnasium.Env], shares: np.ndarray) -> None:
        self._envs, self._bounds = envs, shares.cumsum()[:-1]
        self._name, first = next(iter(envs.items()))
        self.observation_space, self.action_space = first.observation_space, first.action_space
        for name, env in envs.items():
            if (env.observation_space, env.action_space) != (self.observation_space, self.action_space):
                raise UserError(
                    f"the tasks '{self._name}' and '{name}' have other observations or actions, and one "
                    "policy must fit both. Give those settings no scope.",
                    _SETTING,
                )
        self.render_mode, self.metadata = first.render_mode, _joined_metadata(envs, shares)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        draw = self.np_random.random() if seed is None else seed * _SILVER_RATIO % 1
        self._name, self._return = list(self._envs)[np.searchsorted(self._bounds, draw)], 0.0
        self._cost: float | None = None
        return self._envs[self._name].reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        env = self._envs[self._name]
        observation, reward, terminated, truncated, info = env.step(action)
        self._return += float(reward)
        if "cost" in info:
            self._cost = (self._cost or 0.0) + info["cost"]
        if terminated or truncated:
            metrics = episode_metrics(env, info)
            own = {"return": self._return} | ({} if self._cost is None else {"cost": self._cost})
            own |= {name: float(each) for name, each in metrics.items() if isinstance(each, bool)}
            info["episode_metrics"] = metrics | {
                f"{name}_in_{self._name}": each for name, each in own.items()
            }
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._envs[self._name].render()

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


class MixedSimulator(BatchedSimulator):
    """The tasks' batched simulators side by side. Each keeps its share of the environments."""

    def __init__(self, envs: Mapping[str, gymnasium.Env], shares: np.ndarray) -> None:
        self._parts = {name: env.metadata["batched_simulator"]() for name, env in envs.items()}
        self._shares, self._space = shares, next(iter(envs.values())).observation_space
        self.warnings = list(dict.fromkeys(each for part in self._parts.values() for each in part.warnings))
        first, *others = self._parts.values()
        self.drivers = [each for each in first.drivers if all(each in part.drivers for part in others)]

    def memory_bytes(self, size: int, num_threads: int) -> float:
        return sum(
            self._parts[name].memory_bytes(len(rows), num_threads) for name, rows in self._split(size).items()
        )

    def start(self, size: int, num_threads: int, on_progress: OnProgress) -> None:
        self._rows, self._sums = self._split(size), np.zeros((2, size))  # each episode's return and cost
        for name, rows in self._rows.items():
            self._parts[name].start(len(rows), min(num_threads, len(rows)), on_progress)

    def reset(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> Any:
        self._sums[:, rows] = 0.0
        return self._joined(
            [
                self._parts[name].reset(own_rows, seeds[is_own], difficulties[is_own])
                for name, (is_own, own_rows) in self._by_task(rows).items()
            ]
        )

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        steps = [self._parts[name].step(actions[rows]) for name, rows in self._rows.items()]
        observations, *others = zip(*steps, strict=True)
        reward, terminated, truncated = map(np.concatenate, others)
        self._sums[0] += reward
        self._sums[1] += self.signals().get(COST, 0.0)
        return self._joined(list(observations)), reward, terminated, truncated

    def advise(self, driver: str, rows: np.ndarray) -> np.ndarray:
        by_task = self._by_task(rows).items()
        return np.concatenate([self._parts[name].advise(driver, own_rows) for name, (_, own_rows) in by_task])

    def signals(self) -> Arrays:
        parts = [(self._parts[name].signals(), np.zeros(len(rows))) for name, rows in self._rows.items()]
        # A task without a cost has none. Any other signal must come from all.
        keys = {
            key for given, _ in parts for key in given if key == COST or all(key in it for it, _ in parts)
        }
        return {key: np.concatenate([given.get(key, zeros) for given, zeros in parts]) for key in keys}

    def logged(self, rows: np.ndarray) -> np.ndarray:
        by_task = self._by_task(rows).items()
        parts = [self._parts[name].logged(own) + self._rows[name].start for name, (_, own) in by_task]
        return np.concatenate([rows[:0], *parts])

    def episode_metrics(self, rows: np.ndarray) -> Arrays:
        joined: Arrays = {}
        for task, (is_own, own_rows) in self._by_task(rows).items():
            metrics = {
                name: np.asarray(it) for name, it in self._parts[task].episode_metrics(own_rows).items()
            }
            returns, costs = self._sums[:, rows[is_own]]
            own = {"return": returns} | ({COST: costs} if COST in self._parts[task].signals() else {})
            own |= {name: each.astype(float) for name, each in metrics.items() if each.dtype == bool}
            for name, each in (metrics | {f"{name}_in_{task}": each for name, each in own.items()}).items():
                blank = np.full(len(rows), False if each.dtype == bool else np.nan)  # averages leave out NaN
                joined.setdefault(name, blank)[is_own] = each
        return joined

    def state_dict(self) -> dict[str, Any] | None:
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return None if None in parts.values() else {"parts": parts, "sums": self._sums.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums = np.array(state["sums"])
        for name, part in self._parts.items():
            part.load_state_dict(state["parts"][name])

    def close(self) -> None:
        for part in self._parts.values():
            part.close()

    def _split(self, size: int) -> dict[str, range]:
        ends = np.rint(self._shares.cumsum() * size).astype(int).tolist()
        rows = {name: range(*pair) for name, *pair in zip(self._parts, [0, *ends[:-1]], ends, strict=True)}
        if not all(rows.values()):
            raise UserError(
                f"{size} environments leave a task of the mix without one. Raise their number.",
                "create_environment.num_parallel_environments",
            )
        return rows

    def _by_task(self, rows: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each task among `rows`, which ascend, return which are its own, and its numbers for those."""
        masks = {name: (own.start <= rows) & (rows < own.stop) for name, own in self._rows.items()}
        return {
            name: (is_own, rows[is_own] - self._rows[name].start)
            for name, is_own in masks.items()
            if is_own.any()
        }

    def _joined(self, observations: list[Any]) -> Any:
        parts = [entries_of(self._space, each) for each in observations]
        return unflatten(
            self._space, {key: np.concatenate([each[key] for each in parts]) for key in parts[0]}
        )


def _joined_metadata(envs: Mapping[str, gymnasium.Env], shares: np.ndarray) -> dict[str, Any]:
    """Return the first task's metadata, with only those promises that all the tasks keep."""
    first, *_ = suites = [Suite.of(env) for env in envs.values()]
    if len({each.batched_simulator is None for each in suites}) > 1:
        raise UserError(
            "only some tasks of the mix have a batched simulator. Give all or none one.", _SETTING
        )
    of_one_part = dict.fromkeys(["solved_return", "fast_simulator", "test_scenarios"])
    joined = next(iter(envs.values())).metadata | of_one_part
    for key in ("has_splits", "has_difficulty", "has_time_limit"):
        joined[key] = all(getattr(each, key) for each in suites)
    for key in ("warnings", "preload_modules"):
        joined[key] = list(dict.fromkeys(item for each in suites for item in getattr(each, key)))
    joined["scenario_counts"] = {
        split: min(each.scenario_counts.get(split, count) for each in suites)
        for split, count in first.scenario_counts.items()
    }
    shares_by_task = {f"{outcome}_in_{name}": "%" for outcome in first.outcomes for name in envs}
    joined["metric_units"] = {**first.metric_units, **shares_by_task}
    if first.batched_simulator:
        joined["batched_simulator"] = functools.partial(MixedSimulator, envs, shares)
    return joined
