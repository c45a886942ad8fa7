"""MetaDrive 0.4.3 with no assets, no observation of its own and flat memory."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from metadrive.engine.base_engine import BaseEngine
from metadrive.engine.logger import set_log_level
from metadrive.envs.base_env import BaseEnv
from metadrive.envs.metadrive_env import MetaDriveEnv
from metadrive.manager.base_manager import BaseManager
from metadrive.manager.object_manager import TrafficObjectManager
from metadrive.manager.pg_map_manager import PGMapManager
from metadrive.manager.traffic_manager import PGTrafficManager
from metadrive.obs.observation_base import DummyObservation

from envs.metadrive.fast.building import building_quickly
from envs.metadrive.fast.stepping import Stepper
from envs.metadrive.fast.traffic import FastTrafficManager
from envs.metadrive.maps import MapSettings, block_options
from envs.metadrive.ramps import mended_ramps
from framework.core.screen import default_to_offscreen

# The engine would download its 3D assets, with no deadline. Physics, maps and lidar need none of them.
BaseEngine.try_pull_asset = staticmethod(lambda: None)

default_to_offscreen()

_MIN_ACCIDENT_PROB = 0.01  # as in MetaDrive
_LEAN_CONFIG = {
    "num_scenarios": 2**31,  # any scenario can be asked for
    "store_map": False,  # a stored map takes 7 MB, in every worker
    "force_destroy": True,  # a recycled vehicle carries state into the next episode
    "log_level": logging.CRITICAL,
}


class Simulator(MetaDriveEnv):  # type: ignore[misc]
    def __init__(self, config: Mapping[str, Any], is_fast: bool, maps: MapSettings) -> None:
        super().__init__({**_LEAN_CONFIG, **config})
        self._maps = maps
        self._is_fast, self._full_density = is_fast, float(self.config["traffic_density"])

    def reset(self, seed: int, difficulty: float = 1.0) -> Any:
        self.lazy_init()
        self.engine.global_config["traffic_density"] = difficulty * self._full_density
        self.engine.global_config["map_config"].update(block_options(self._maps.blocks_of(seed)))
        with (
            mended_ramps(self._maps.mend_ramps),
            building_quickly() if self._is_fast else contextlib.nullcontext(),
        ):
            result = super().reset(seed)
        if self._is_fast:
            self._stepper = Stepper(self.engine, self.agent)
        return result

    def _step_simulator(self, actions: dict[str, Any]) -> dict[str, Any]:
        if not self._is_fast:
            return super()._step_simulator(actions)
        ((name, controls),) = actions.items()
        self._stepper.step(controls)
        return {name: {}}

    def get_single_observation(self) -> Any:
        return NoObservation(self.config)

    def setup_engine(self) -> None:
        BaseEnv.setup_engine(self)
        self.engine.register_manager("map_manager", _MapManager())
        self.engine.register_manager(
            "traffic_manager", FastTrafficManager() if self._is_fast else PGTrafficManager()
        )
        if self.config["accident_prob"] > _MIN_ACCIDENT_PROB:
            self.engine.register_manager("object_manager", TrafficObjectManager())


class SubclassSimulator:
    """A user's environment with the interface of `Simulator`, its memory as flat, and more scenarios."""

    def __init__(self, env: MetaDriveEnv, num_scenarios: int, mend_ramps: bool) -> None:
        self._env, self._mend_ramps, self._full_density = env, mend_ramps, env.config["traffic_density"]
        env.config.update(_LEAN_CONFIG | {"num_scenarios": num_scenarios})
        env.num_scenarios = env.env_num = num_scenarios
        set_log_level(_LEAN_CONFIG["log_level"])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int, difficulty: float = 1.0) -> None:
        self._env.config["traffic_density"] = difficulty * self._full_density
        # The class's own reset may drop or remap the seed, and so be tested on training's scenarios.
        self._env._reset_global_seed = lambda force_seed=None: self._env.seed(seed)
        with mended_ramps(self._mend_ramps):
            self.latest_observation, _ = self._env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        self.latest_observation, *_ = result = self._env.step(action)
        return result


class NoObservation(DummyObservation):  # type: ignore[misc]
    def observe(self, vehicle: Any) -> None:
        return None


class _MapManager(PGMapManager):  # type: ignore[misc]
    """A map manager without the stock one's slot for each possible scenario."""

    def __init__(self) -> None:
        BaseManager.__init__(self)
        self.current_map = None
        self.maps: Any = defaultdict(lambda: None)

    def clear_stored_maps(self) -> None:
        self.maps.clear()
