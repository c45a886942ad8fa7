"""MetaDrive's own environment, on the dense task's maps and traffic."""

import logging
from typing import Any

import gymnasium
from metadrive.envs.top_down_env import TopDownMetaDrive

import envs.metadrive.simulator  # noqa: F401  # for its one change to MetaDrive: no assets are downloaded

_NUM_SCENARIOS = 5000


class StockBirdEye(gymnasium.Env):
    """MetaDrive's top-down task with uint8 pixels and no map cache, which save memory and cost no time."""

    def __init__(self) -> None:
        task = {"map": 4, "traffic_density": 0.25, "random_lane_num": True, "horizon": 1200}
        lean = {"norm_pixel": False, "store_map": False, "log_level": logging.CRITICAL}
        self._env = TopDownMetaDrive({**task, **lean, "num_scenarios": _NUM_SCENARIOS})
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._env.reset(int(self.np_random.integers(_NUM_SCENARIOS)) if seed is None else seed)

    def step(self, action: Any) -> Any:
        return self._env.step(action)

    def close(self) -> None:
        self._env.close()
