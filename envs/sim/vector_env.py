"""A simulator as a Gymnasium vector environment, for other libraries."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from envs.driving import refuse_nan
from envs.sim.simulator import Simulator
from framework.core.console import phase_bars
from framework.core.errors import UserError
from framework.core.spaces import Arrays, entries_of, unflatten
from framework.core.threads import num_cores

_NUM_SEEDS = 2**31


class SimulatorVectorEnv(VectorEnv):
    """`reset(seed=s)` gives environment i the seed s + i. Its later episodes follow from that alone.

    Args:
        env: one environment of the task, for its spaces.
        num_threads: by default, one for each core.
    """

    def __init__(
        self,
        simulator: Simulator,
        env: Env,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        num_threads: int | None = None,
    ) -> None:
        if num_envs < 1 or (num_threads is not None and num_threads < 1):
            raise UserError(f"num_envs and num_threads must be at least 1, not {num_envs} and {num_threads}.")
        self.num_envs, self.render_mode, self.simulator = num_envs, env.render_mode, simulator
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": ["rgb_array"]}
        self.metadata["render_fps"] = env.metadata["render_fps"]
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._generators: list[np.random.Generator | None] = [None] * num_envs  # of the episodes' seeds
        self._entries: Arrays = {}  # of the latest observation
        self._is_over = np.zeros(num_envs, bool)
        with phase_bars() as on_progress:
            simulator.start(num_envs, num_threads or num_cores(), on_progress)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if (options := options or {}).keys() - {"reset_mask"}:
            raise UserError(
                f"cannot reset with {options}. The one option is 'reset_mask', a bool for each row."
            )
        if seed is None or isinstance(seed, int | np.integer):
            super().reset(seed=None if seed is None else int(seed))
            seed = [None if seed is None else int(seed) + row for row in range(self.num_envs)]
        mask = np.asarray(options.get("reset_mask", [True] * self.num_envs), bool)
        if len(seed) != self.num_envs or mask.shape != (self.num_envs,):
            raise UserError(
                f"a list of seeds or a 'reset_mask' needs {self.num_envs} items, one for each row."
            )
        if not (self._entries or mask.all()):
            raise ResetNeeded("Reset all environments first.")
        rows = np.flatnonzero(mask)
        self._start(rows, [seed[row] for row in rows.tolist()])
        return self._observation(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._entries or (self._mode == AutoresetMode.DISABLED and self._is_over.any()):
            raise ResetNeeded(
                "Reset first. Without autoreset, reset each episode that ends with 'reset_mask'."
            )
        if np.shape(actions) != self.action_space.shape:
            raise UserError(f"the actions have the shape {np.shape(actions)}, not {self.action_space.shape}.")
        refuse_nan(actions)
        was_over = self._is_over
        observation, reward, terminated, truncated = self.simulator.step(np.asarray(actions))
        self._entries = entries_of(self.single_observation_space, observation)
        terminated, truncated = terminated & ~was_over, truncated & ~was_over
        self._is_over = is_over = terminated | truncated
        info = {"cost": self.simulator.costs(), "_cost": ~was_over} | self._metrics(is_over)
        if self._mode == AutoresetMode.SAME_STEP and is_over.any():
            last = np.full(self.num_envs, None)
            for row in np.flatnonzero(is_over):
                last[row] = self._observation(row)
            ended = info | {"_cost": is_over}
            info = {"cost": info["cost"], "_cost": info["_cost"], "final_obs": last, "final_info": ended}
            info |= {"_final_obs": is_over, "_final_info": is_over}
        rows = np.flatnonzero(is_over if self._mode == AutoresetMode.SAME_STEP else was_over)
        self._start(rows, [None] * len(rows))
        return self._observation(), reward, terminated, truncated, info

    def render(self) -> Any:
        return tuple(map(self.simulator.draw, range(self.num_envs))) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        self.simulator.close()

    def _start(self, rows: np.ndarray, given_seeds: Sequence[int | None]) -> None:
        if not len(rows):
            return
        seeds = []
        for row, seed in zip(rows.tolist(), given_seeds, strict=True):
            generator = (seed is None and self._generators[row]) or np.random.default_rng(seed)
            self._generators[row] = generator
            seeds.append(generator.integers(_NUM_SEEDS) if seed is None else seed % sys.maxsize)
        first = self.simulator.reset(rows, np.array(seeds, np.int64), np.ones(len(rows)))
        for key, each in entries_of(self.single_observation_space, first).items():
            self._entries.setdefault(key, each)[rows] = each
        self._is_over = self._is_over.copy()
        self._is_over[rows] = False

    def _observation(self, rows: Any = ...) -> Any:
        """Return a copy, as callers keep observations."""
        return unflatten(
            self.single_observation_space, {key: it[rows].copy() for key, it in self._entries.items()}
        )

    def _metrics(self, is_over: np.ndarray) -> dict[str, Any]:
        """Return the ended episodes' metrics in Gymnasium's form, where '_name' marks the rows with one."""
        if not is_over.any():
            return {}
        metrics = {}
        for name, values in self.simulator.episode_metrics(np.flatnonzero(is_over)).items():
            metrics[name], metrics[f"_{name}"] = np.zeros(self.num_envs, values.dtype), is_over
            metrics[name][is_over] = values
        return {"episode_metrics": metrics, "_episode_metrics": is_over}
