"""A highway-env task with our reward terms, action masks and episode metrics."""

import math
from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary
from highway_env.envs.common.action import DiscreteAction, DiscreteMetaAction
from highway_env.envs.common.observation import GrayscaleObservation, OccupancyGridObservation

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
from envs.highway.camera import Camera, frames_per_second
from envs.highway.idm import idm_action, seat_idm
from envs.highway.rewards import HighwayState, RewardTerm
from envs.highway.tasks import family_of
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.core.spaces import PLAIN_KEY

# Where highway-env ends these tasks.
_MERGE_GOAL_X_M, _STRAIGHT_CROSSING_M, _INTERSECTION_EXIT_M = 370.0, 22.0, 25.0
_OVAL_LENGTHS_M = (100, 200)  # highway-env's own


class HighwayTask(gymnasium.Wrapper):
    def __init__(
        self,
        env: gymnasium.Env,
        name: str,
        options: dict[str, Any],
        mask_actions: bool,
        reward_terms: Sequence[RewardTerm],
        render_mode: str | None = None,
    ) -> None:
        super().__init__(env)
        self.simulator = cast(Any, env.unwrapped)
        self._family = family_of(type(self.simulator))
        self.name, self.options, self.mask_actions = name, options, mask_actions
        self.reward_terms = name_terms(reward_terms, taken=["simulator"])
        self._render_mode = render_mode
        self._camera: Camera | None = None
        self._velocities: list[complex] = []  # after each tick of the step under way
        config = self.simulator.config  # a subclass may have overwritten the options
        # highway-env calls this after each step of its physics but a decision's last.
        self.simulator._automatic_rendering = self._after_tick
        self.simulator.record_velocity = self._record_velocity  # the compiled stepping calls this instead
        self.metadata = {
            **env.metadata,
            "render_modes": ["rgb_array", "rgb_array_list"],
            "render_fps": (
                config["policy_frequency"]
                if render_mode == "rgb_array"
                else frames_per_second(config["simulation_frequency"])
            ),
            "image_layout": env.metadata.get("image_layout", _own_layout(self.simulator)),
            "has_time_limit": self._step_limit is not None,
            "is_slow": True,
            "metrics_group": "Highway",
            "metric_units": METRIC_UNITS,
            "outcomes": OUTCOMES,
            "creeping_m_per_s": 0.0 if self._family == "parking" else CREEPING_M_PER_S,
            "creeping_remedy": _creeping_remedy(options),
            "drivers": [] if self._family in ("parking", "lane-keeping") else ["IDM"],  # IDM can do neither
            "action_names": _action_names(self.simulator.action_type),
        }
        if options["observation"]["type"] == "Kinematics":
            self.metadata["vehicle_features"] = self.simulator.observation_type.features
        if mask_actions:
            space, mask_space = env.observation_space, MultiBinary(len(self.simulator.action_type.actions))
            entries = dict(space.spaces) if isinstance(space, Dict) else {PLAIN_KEY: space}
            self.observation_space = Dict(entries | {MASK_KEY: mask_space})
        if self._family == "parking" and not hasattr(self.simulator, "compute_terminated"):
            self.compute_terminated = self._is_parked  # for hindsight, beside the task's compute_reward

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return self._render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Start an episode. With the option {'driver': 'IDM'}, IDM drives and the actions are ignored.

        info['driver_action'] then has its advice before the step. With {'advisor': 'IDM'} it only
        says what it would do next, in info['advised_action'].
        """
        driver, self._advisor = ((options or {}).get(role) for role in ("driver", "advisor"))
        if unknown := {driver, self._advisor} - {None, *(drivers := self.metadata["drivers"])}:
            others = f"only {drivers[0]!r}" if drivers else "nor any other for this task"
            raise ValueError(f"highway-env has no driver {unknown.pop()!r}, {others}.")
        draw_oval(self.simulator, self.options, seed)
        observation, info = self.env.reset(seed=seed, options=options)
        self._exit = exit_of(self.simulator.vehicle, self.options)
        self._ignored_action = seat_idm(self.simulator, self._exit) if driver else None
        self._ride = Ride(self._velocity)
        self._goal_m = _distance_to_goal(self._family, self.simulator)
        self._approach_m = _rest_of_lane_m(self.simulator.vehicle)
        self._camera = Camera(self.simulator) if self._render_mode == "rgb_array_list" else None
        self._speeds: list[float] = []
        self._reward_sums = dict.fromkeys(["simulator", *self.reward_terms], 0.0)
        info.pop("action", None)  # highway-env draws it at random, whatever the seed
        info.pop("rewards", None)
        return self._observe(observation), info | self._advice()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        refuse_nan(action)
        self._velocities = []
        action = action if self._ignored_action is None else self._ignored_action
        state = HighwayState(self.simulator, action)
        taken = (
            {} if self._ignored_action is None else {"driver_action": idm_action(self.simulator, self._exit)}
        )
        observation, reward, terminated, truncated, info = self.env.step(action)
        info |= taken | self._advice()
        self._after_tick()
        # There is only one velocity if a subclass has its own _simulate.
        interval_seconds = self._step_seconds / len(self._velocities)
        for velocity in self._velocities:
            self._ride.add(velocity, interval_seconds)
        rewards = {
            "simulator": float(reward),
            **{k: float(term(state)) for k, term in self.reward_terms.items()},
        }
        for name, each in rewards.items():
            self._reward_sums[name] += each
        vehicle = self.simulator.vehicle
        is_parking = self._family == "parking"  # where reversing is driving, and only the bays are lanes
        self._speeds.append(abs(float(vehicle.speed)) if is_parking else float(vehicle.speed))
        if terminated or truncated:
            is_off_road = not (vehicle.on_road or is_parking) or self._took_wrong_exit()
            verdict = own_verdict(info)
            if verdict is None and terminated and not self._is_at_goal():
                verdict = False  # so a subclass's own ending is no success unless it says so
            if self._family == "exit" and is_off_road:
                verdict = False  # its own asks only which lane is the nearest
            metrics = outcome(self._family, bool(terminated), bool(vehicle.crashed), is_off_road, verdict)
            terms = self._reward_sums if self.reward_terms else {}
            info["episode_metrics"] = {
                **metrics,
                "speed": float(np.mean(self._speeds)),
                "route_completion": 1.0 if metrics["success"] else self._completion(),
                **self._ride.metrics(),
                **{f"reward_{name}": each for name, each in terms.items()},
                **info.get("episode_metrics", {}),
            }
        return self._observe(observation), sum(rewards.values()), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._camera.take_frames() if self._camera else self.env.render()

    @property
    def _velocity(self) -> complex:
        return complex(*self.simulator.vehicle.velocity)

    @property
    def _step_limit(self) -> float | None:
        if self.spec and self.spec.max_episode_steps:
            return self.spec.max_episode_steps
        duration_seconds = self.simulator.config.get("duration")
        return duration_seconds and duration_seconds * self.simulator.config["policy_frequency"]

    @property
    def _step_seconds(self) -> float:
        """The time for which the cars move in a step, in whole ticks of the physics."""
        config = self.simulator.config
        return config["simulation_frequency"] // config["policy_frequency"] / config["simulation_frequency"]

    def _is_at_goal(self) -> bool:
        if self._family == "merge":
            return (_distance_to_goal(self._family, self.simulator) or 0.0) <= 0
        return self._family == "intersection" and bool(self.simulator.has_arrived(self.simulator.vehicle))

    def _is_parked(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        own, observed = self.simulator.PARKING_OBS["observation"], self.options["observation"]
        if any(list(observed.get(key, ())) != own[key] for key in ("features", "scales")):
            raise UserError(
                "parking's reward reads goals with its own features and scales, so hindsight needs those. "
                "Remove them from suite_highway.load.observation, and scale with @ObservationScaling.",
                "suite_highway.load.observation",
            )
        return self.simulator._is_success(achieved_goal, desired_goal)

    def _took_wrong_exit(self) -> bool:
        return took_wrong_exit(self.simulator, self.simulator.vehicle, self._exit)

    def _advice(self) -> dict[str, Any]:
        return {"advised_action": idm_action(self.simulator, self._exit)} if self._advisor else {}

    def _record_velocity(self, velocity: complex) -> None:
        self._velocities.append(velocity)

    def _after_tick(self) -> None:
        self._velocities.append(self._velocity)
        if self._camera:
            self._camera.capture_tick()

    def _completion(self) -> float:
        """Return the fraction covered of the way to the goal, or with no goal, of the time limit."""
        if self._family == "exit":  # every car comes as far as that, so count the lanes crossed
            _, end, lane = self.simulator.vehicle.lane_index
            return 1.0 if end == "exit" else lane / self.options["lanes_count"]
        if self._goal_m and self._family == "parking":
            return max(0.0, 1 - _distance_to_bay_m(self.simulator.vehicle) / self._goal_m)
        if self._goal_m:
            is_astray = self._took_wrong_exit()  # then nothing beyond the approach led towards the goal
            return min(self._ride.distance_m, self._approach_m if is_astray else self._goal_m) / self._goal_m
        return min(1.0, (len(self._speeds) - 1) / (self._step_limit or math.inf))

    def _observe(self, observation: Any) -> Any:
        if not self.mask_actions:
            return observation
        mask = np.zeros(self.simulator.action_space.n, np.int8)
        mask[self.simulator.get_available_actions()] = 1
        return {
            **(observation if isinstance(observation, dict) else {PLAIN_KEY: observation}),
            MASK_KEY: mask,
        }


def draw_oval(simulator: Any, options: dict[str, Any], seed: int | None) -> None:
    """Draw the oval's length, if that is 0, from the episode's seed, which highway-env would not use."""
    if family_of(type(simulator)) == "racetrack" and options.get("length") == 0:
        generator = simulator.np_random if seed is None else np.random.default_rng([seed, 1])
        simulator.configure({"length": int(generator.integers(*_OVAL_LENGTHS_M))})


def exit_of(vehicle: Any, options: dict[str, Any]) -> str | None:
    route = getattr(vehicle, "route", None)
    return route[-1][1] if route else options.get("destination")


def took_wrong_exit(simulator: Any, vehicle: Any, its_exit: str | None) -> bool:
    """highway-env ends the intersection on any lane that leads out, even the one beside the entry."""
    if not (family_of(type(simulator)) == "intersection" and simulator.has_arrived(vehicle)):
        return False
    # With no destination, a car that has no route may take any exit but the way it came.
    return vehicle.lane_index[1] not in ([its_exit] if its_exit else ["o1", "o2", "o3"])


def has_goal(env_name: str) -> bool:
    return env_name.startswith(("merge", "intersection"))


def _distance_to_goal(family: str, simulator: Any) -> float | None:
    vehicle = simulator.vehicle
    if family == "merge":
        return float(getattr(simulator, "end_position", _MERGE_GOAL_X_M) - vehicle.position[0])
    if family == "parking":
        return _distance_to_bay_m(vehicle)
    if family != "intersection":
        return None
    route = getattr(vehicle, "route", None)  # a car with continuous steering has none
    crossing_m = vehicle.road.network.get_lane(route[1]).length if route else _STRAIGHT_CROSSING_M
    return float(_rest_of_lane_m(vehicle) + crossing_m + _INTERSECTION_EXIT_M)


def _distance_to_bay_m(vehicle: Any) -> float:
    return math.dist(vehicle.position, vehicle.goal.position)


def _rest_of_lane_m(vehicle: Any) -> float:
    return float(vehicle.lane.length - vehicle.lane.local_coordinates(vehicle.position)[0])


def _creeping_remedy(options: dict[str, Any]) -> str:
    """The metrics have highway-env's own reward only as a whole, so this names its terms."""
    weights = {name: each for name, each in options.items() if name.endswith("_reward")}
    penalties = [
        f"{name} ({each:g})" for name, each in weights.items() if isinstance(each, int | float) and each < 0
    ]
    pay = [name for name in ("high_speed_reward", "arrived_reward", "goal_reward") if name in weights]
    changes = [f"bring {' and '.join(penalties)} nearer to 0"] * bool(penalties)
    changes += [f"raise {' and '.join(pay)}"] * bool(pay)
    own = f"in suite_highway.load.config, {', or '.join(changes)}. Or " if changes else ""
    return f"{own}take away the pay for mere survival with @RewardShifting."


def _own_layout(simulator: Any) -> str | None:
    """highway-env's pictures and grids have their channels first. A subclass's own show it by their shape."""
    observer = simulator.observation_type
    is_stock = isinstance(observer, GrayscaleObservation | OccupancyGridObservation)
    return "CHW" if is_stock and observer.space() == simulator.observation_space else None


def _action_names(action_type: Any) -> list[str] | None:
    if isinstance(action_type, DiscreteMetaAction):
        return list(action_type.actions.values())
    if isinstance(action_type, DiscreteAction):
        return None
    return ["throttle"] * action_type.longitudinal + ["steering"] * action_type.lateral


def outcome(
    env_name: str, terminated: bool, crashed: bool, is_off_road: bool, is_success: bool | None = None
) -> dict[str, bool]:
    """Return flags for how an episode ended, exactly one true. With no goal, lasting is success.

    `is_success` is the task's own verdict, if it gives one.
    """
    if crashed:
        return outcome_flags("crash")
    if is_success is None:
        is_success = not is_off_road and (terminated or not has_goal(env_name))
    if is_success:
        return outcome_flags("success")
    return outcome_flags("off_road" if is_off_road else OTHER_ENDING if terminated else "timeout")
