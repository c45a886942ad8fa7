"""The driving task as a Gymnasium environment."""

import copy
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, ClassVar

import gymnasium
import numpy as np

from envs.driving import (
    CREEPING_M_PER_S,
    METRIC_UNITS,
    OTHER_ENDING,
    OUTCOMES,
    Ride,
    name_terms,
    outcome_flags,
    own_verdict,
    refuse_nan,
)
from envs.metadrive import fast
from envs.metadrive.drivers import DRIVERS
from envs.metadrive.maps import BLOCKS, MapSettings
from envs.metadrive.mirror import Mirror
from envs.metadrive.observations import StockObserver
from envs.metadrive.requirements import check_requirements
from envs.metadrive.rewards import (
    ROUTE_TERMS,
    ComfortCost,
    DrivingState,
    RewardTerm,
    RouteReward,
    route_terms,
)
from envs.sim.actions import Actions
from envs.sim.failures import Witness
from envs.sim.observations import LEGENDS, Observer, joined_space, observe_row
from envs.sim.perturbations import Perturber, Ranges
from envs.sim.scene import Scene
from envs.sim.state import STEP_SECONDS
from envs.sim.video import draw_observed
from framework.core.spaces import entries_of

MAX_SCENARIOS = 1_000_000  # in each split
# Fixed, so that more training scenarios change no validation or test scenario.
FIRST_SCENARIO = {"train": 0, "validation": MAX_SCENARIOS, "test": 2 * MAX_SCENARIOS}

# The engine imports these as it starts, which would cost each worker 6 MB of its own.
_ENGINE_IMPORTS = ("direct.showbase.Transitions", "metadrive.engine.core.main_camera", "profile", "pstats")
# The fields of a `RouteReward` as MetaDrive names them, with its defaults.
_STOCK_REWARD = {
    "driving_reward": 1.0,
    "speed_reward": 0.1,
    "success_reward": 10.0,
    "crash_vehicle_penalty": 5.0,
    "out_of_road_penalty": 5.0,
}
_ROWS = np.zeros(1, np.int64)
_CRASHES = ("crash_vehicle", "crash_object", "crash_building", "crash_human")
CLOSED_ROUTES = (
    "MetaDrive 0.4.3 builds some exit ramps across their road, which closes about one route in five to any "
    "driver. The scorecard counts those."
)


class MetaDriveTask(gymnasium.Env):
    """The MetaDrive driving task.

    `reset(seed=s)` starts the training scenario at place `s % num_scenarios`, unless options name a split or
    a scenario.

    The option 'driver' hands the episode to one of MetaDrive's own, and the actions are then ignored:
    info['driver_action'] has what it did. With 'advisor' one only says what it would do next, in
    info['advised_action']. 'difficulty' is a factor on the density of its traffic.

    MetaDrive allows one engine in a process. It starts at the first reset, and passes to whichever
    environment was reset last.
    """

    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array", "rgb_array_list"],
        "render_fps": round(1 / STEP_SECONDS),
        "image_layout": "CHW",
        "one_per_process": True,
        "preload_modules": ["envs.metadrive.simulator", *_ENGINE_IMPORTS],
        "environment_bytes": 45e6,
        "has_splits": True,
        "has_difficulty": True,
        "has_time_limit": True,
        "metrics_group": "MetaDrive",
        "metric_units": METRIC_UNITS,
        "outcomes": OUTCOMES,
        "creeping_m_per_s": CREEPING_M_PER_S,
        "drivers": list(DRIVERS),
        "legends": LEGENDS,
        "more_entries": "Add the teacher's observation to suite_metadrive.load.extra_observations",
    }
    _engine_owner: ClassVar[Any] = None

    def __init__(
        self,
        simulator_config: Mapping[str, Any],
        scenarios: Mapping[str, Sequence[int]],
        map_settings: MapSettings,
        observers: Sequence[Observer],
        actions: Actions,
        reward_terms: Sequence[RewardTerm],
        is_fast: bool,
        action_repeat: int = 1,
        render_mode: str | None = None,
        comfort_follows_difficulty: bool = False,
        perturbations: Mapping[str, Ranges] | None = None,
    ) -> None:
        """`scenarios` and `perturbations` are by split."""
        setting = "suite_metadrive.load.extra_observations"
        self.observation_space = joined_space([each.space for each in observers], setting)
        self.action_space = actions.space
        counts = {
            split: (len(scenarios[split]), f"suite_metadrive.load.num_{split}_scenarios")
            for split in ("validation", "test")
        }
        self.metadata = {**self.metadata, **actions.metadata, "scenario_counts": counts}
        if not all(isinstance(each, StockObserver) for each in observers):
            self.metadata["preload_modules"] = [*self.metadata["preload_modules"], "envs.sim.preload"]
        self._step_seconds = round(
            simulator_config.get("decision_repeat", 1)
            * simulator_config.get("physics_world_step_size", STEP_SECONDS),
            9,
        )
        self.metadata["render_fps"] = 1 / self._step_seconds
        if render_mode == "rgb_array":  # a list has a picture for each step of the simulator
            self.metadata["render_fps"] /= action_repeat
        self.render_mode = render_mode
        self.simulator: Any = None
        self._is_fast, self.action_repeat = is_fast, action_repeat
        self.simulator_config, self.scenarios, self.map_settings = simulator_config, scenarios, map_settings
        self.observers, self.actions = observers, actions
        self.perturbations = perturbations or {split: {} for split in scenarios}
        self.reward_terms = name_terms(reward_terms, taken=ROUTE_TERMS)
        self.term_names = [*ROUTE_TERMS, *self.reward_terms]
        self._comfort_follows_difficulty = comfort_follows_difficulty
        self.route_reward = RouteReward(
            *(simulator_config.get(key, default) for key, default in _STOCK_REWARD.items())
        )
        if self.map_settings.may_close_routes:
            self.metadata["warnings"] = [
                f"{CLOSED_ROUTES} For a new run, remove suite_metadrive.load.mend_ramps = False."
            ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        scenario = self._choose_scenario(seed, options)
        if self.simulator is None:
            self.take_engine_for(self)
            self.simulator = self._new_simulator()
        split, self._difficulty = options.get("split", "train"), options.get("difficulty", 1.0)
        self._is_training, self._witness = (
            split == "train",
            Witness(self.action_repeat) if split == "test" else None,
        )
        self.simulator.reset(scenario, self._difficulty)
        self._perturber = Perturber(self.perturbations[split], 1)
        if self._perturber:
            self._perturber.start(_ROWS, self.np_random.integers(2**63) if seed is None else seed % 2**63)
            config, drawn = self.simulator.agent.config, self._perturber.episodes[0]
            config["max_engine_force"] *= drawn["engine_factor"].item()
            config["max_brake_force"] *= drawn["brake_factor"].item()
        self._term_sums = dict.fromkeys(self.term_names, 0.0)
        self._state = DrivingState(self.simulator.agent)
        self.mirror = Mirror(self.simulator, self._state, max(each.trail_steps for each in self.observers))
        self._num_steps, self._speed_sum, self._ride = 0, 0.0, Ride(complex(*self.simulator.agent.velocity))
        self._driver = DRIVERS[options["driver"]](self.simulator) if "driver" in options else None
        self._advisor = DRIVERS[options["advisor"]](self.simulator) if "advisor" in options else None
        self._blocks_entered: list[str] = []
        self._pictures: list[Any] = []
        self._keep_picture()
        return self._observe(), {"scenario": scenario, **self._advice()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.simulator is None:
            raise gymnasium.error.ResetNeeded(
                "Reset this environment first. MetaDrive runs one environment at a time in a process, so "
                "give each a process of its own to step several."
            )
        refuse_nan(action)
        reward, earlier_sums = 0.0, dict(self._term_sums)
        held_controls = self.actions.controls(action, self._state.speed) if self._driver is None else None
        info: dict[str, Any] = {"cost": 0.0}
        for _ in range(self.action_repeat):
            controls = self._driver() if self._driver else held_controls
            if self._driver:
                info.setdefault("driver_action", self.actions.action_for(controls, self._state.speed))
            _, stock_reward, terminated, out_of_time, stock_info = self._step_simulator(controls)
            info["cost"] += stock_info.get("cost", 0.0)
            self._num_steps += 1
            self._ride.add(complex(*self.simulator.agent.velocity), self._step_seconds)
            self._state.advance()
            self.mirror.advance()
            self._speed_sum += self._state.speed
            terms = self.extra_terms(self.mirror.scene, self._difficulty).items()
            extra_terms = {name: float(np.asarray(each).item()) for name, each in terms}
            reward += stock_reward + sum(extra_terms.values())
            for name, value in (self._route_terms(stock_reward, stock_info) | extra_terms).items():
                self._term_sums[name] += float(value)
            self._keep_picture()
            if terminated or out_of_time:
                break

        if not self._is_training:
            self._note_block()
        if self._witness:
            self._witness.note(self.mirror.state)
        info |= {
            "speed": self._state.speed,
            "route_completion": self._completion(stock_info),
            **self._advice(),
        }
        info["readings"] = {
            "speed (m/s)": self._state.speed,
            **{_label(name): each - earlier_sums[name] for name, each in self._term_sums.items()},
        }
        if terminated or out_of_time:
            outcome = self._outcome(stock_info, terminated)
            if self._witness and (failure := self._witness.explain(self.mirror.state, 0, outcome)):
                info["failure"] = failure
            ours = outcome_flags(outcome) | self._measures(stock_info)
            info["episode_metrics"] = ours | dict(stock_info.get("episode_metrics", {}))
            info["places"] = [BLOCKS.get(letter, "other") for letter in self._blocks_entered]
        observation = self._observe()
        return observation, float(reward), bool(terminated), bool(out_of_time and not terminated), info

    def extra_terms(self, scene: Scene, difficulty: Any) -> dict[str, Any]:
        """Return the terms beyond MetaDrive's own, for a scene of either simulator."""
        terms = {}
        for name, term in self.reward_terms.items():
            terms[name] = term(scene if getattr(term, "works_on_arrays", False) else self._state)
            if self._comfort_follows_difficulty and isinstance(term, ComfortCost):
                terms[name] = terms[name] * difficulty
        return terms

    def render(self) -> Any:
        if self.render_mode == "rgb_array_list":
            pictures, self._pictures = self._pictures, []
            return pictures
        return self._draw() if self.render_mode else None

    def close(self) -> None:
        if self.simulator is not None:
            self.simulator.close()
            self.simulator = MetaDriveTask._engine_owner = None

    @staticmethod
    def release_engine() -> None:
        """Close whichever environment has this process's engine."""
        if MetaDriveTask._engine_owner is not None:
            MetaDriveTask._engine_owner.close()

    @staticmethod
    def take_engine_for(owner: Any) -> None:
        """Free the engine for an environment that is about to start it. The next to do so closes `owner`."""
        check_requirements()
        MetaDriveTask.release_engine()
        MetaDriveTask._engine_owner = owner

    def _step_simulator(self, commands: Any) -> Any:
        if not self._perturber or self._driver:
            return self.simulator.step(commands)
        results = self.simulator.step(self._perturber.step(_ROWS, commands[None])[0])
        car = self.simulator.agent  # a driver knows what it asked for
        car.steering, car.throttle_brake = car.last_current_action[-1] = tuple(commands)
        return results

    def _note_block(self) -> None:
        letter = self.simulator.agent.navigation.current_road.block_ID().replace(">", "S")  # the first road
        if self._blocks_entered[-1:] != [letter]:
            self._blocks_entered.append(letter)

    def _completion(self, stock_info: Mapping[str, Any]) -> float:
        """Return the share of the route behind the car. MetaDrive's stays below 1, as a car arrives early."""
        share = float(self.simulator.agent.navigation.route_completion)
        return 1.0 if stock_info.get("arrive_dest") else min(max(share, 0.0), 1.0)

    def _outcome(self, stock_info: Mapping[str, Any], terminated: bool) -> str:
        """Return how an episode ended. MetaDrive's flags can overlap, and some may end nothing."""

        def has_ended_by(*flags: str) -> bool:
            return any(
                stock_info.get(each) and self.simulator_config.get(f"{each}_done", True) for each in flags
            )

        if stock_info.get("arrive_dest") if (verdict := own_verdict(stock_info)) is None else verdict:
            return "success"
        if not terminated:
            return "timeout"
        if has_ended_by(*_CRASHES):
            return "crash"
        return "off_road" if has_ended_by("out_of_road") else OTHER_ENDING

    def _advice(self) -> dict[str, Any]:
        if self._advisor is None:
            return {}
        return {"advised_action": self.actions.action_for(self._advisor(), self._state.speed)}

    def _route_terms(self, stock_reward: float, stock_info: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parts of the reward that MetaDrive gave. Progress is what the others leave."""
        has_crashed = stock_info["crash_vehicle"] or stock_info["crash_object"]
        endings = np.array([stock_info["arrive_dest"], stock_info["out_of_road"], has_crashed], bool)
        terms = route_terms(self.route_reward, 0.0, self._state.speed, *endings)
        return terms | {"progress": stock_reward - sum(terms.values())}

    def _measures(self, stock_info: Mapping[str, Any]) -> dict[str, Any]:
        measures = {
            "speed": self._speed_sum / self._num_steps,
            "route_completion": self._completion(stock_info),
            **self._ride.metrics(),
        }
        if self.map_settings.may_close_routes and not self._is_training:
            from envs.metadrive.passability import is_route_closed

            graph = self.simulator.current_map.road_network.graph
            measures["closed_route"] = is_route_closed(graph, self.simulator.agent.navigation.checkpoints)
        return measures | {f"reward_{name}": each for name, each in self._term_sums.items()}

    def _keep_picture(self) -> None:
        if self.render_mode == "rgb_array_list":
            self._pictures.append(self._draw())

    def _draw(self) -> Any:
        return draw_observed(self.observers, self.mirror.state, 0)

    def _observe(self) -> Any:
        main, *others = self.observers
        if not self._perturber:
            first = self._observe_by(main)
        else:
            with self._perturber.missing_cars(self.mirror.state, _ROWS):
                first = copy.deepcopy(self._observe_by(main))
            entries = {key: each[None] for key, each in entries_of(main.space, first).items()}
            self._perturber.add_noise(main.space, entries, _ROWS)
        seen = [first, *map(self._observe_by, others)]
        parts = [entries_of(it.space, each) for it, each in zip(self.observers, seen, strict=True)]
        return {key: each for part in parts for key, each in part.items()} if seen[1:] else seen[0]

    def _observe_by(self, observer: Observer) -> Any:
        if isinstance(observer, StockObserver):
            return observer.observe_stock(self.simulator)
        return observe_row(observer, self.mirror.state, 0)

    def _new_simulator(self) -> Any:
        from envs.metadrive.simulator import Simulator

        is_fast = self._is_fast and version("metadrive-simulator") == fast.VERSION
        return Simulator(self.simulator_config, is_fast, self.map_settings)

    def _choose_scenario(self, seed: int | None, options: dict[str, Any]) -> int:
        split, scenario = options.get("split", "train"), options.get("scenario")
        is_valid = (
            set(options) <= {"split", "scenario", "driver", "advisor", "difficulty"}
            and split in FIRST_SCENARIO
        )
        is_valid &= {options.get("driver", "IDM"), options.get("advisor", "IDM")} <= DRIVERS.keys()
        is_valid &= 0 <= options.get("difficulty", 1) <= 1
        end = max(3 * MAX_SCENARIOS, *(each[-1] + 1 for each in self.scenarios.values()))
        if not is_valid or not (scenario is None or 0 <= scenario < end):
            raise ValueError(
                f"cannot reset with {options}. The options are 'split', one of {list(FIRST_SCENARIO)}, "
                f"'scenario', from 0 to {end - 1}, 'driver' and 'advisor', one of "
                f"{list(DRIVERS)}, and 'difficulty', from 0 to 1."
            )
        if scenario is not None:
            return int(scenario)
        numbers = self.scenarios[split]
        return numbers[int(self.np_random.integers(len(numbers))) if seed is None else seed % len(numbers)]


def _label(term_name: str) -> str:
    return term_name.replace("_", " ") + (" reward" if term_name in ROUTE_TERMS else "")
