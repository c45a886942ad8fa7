"""A highway-env task with several controlled cars, as a PettingZoo parallel environment."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv

from envs.driving import CREEPING_M_PER_S, METRIC_UNITS, OUTCOMES, refuse_nan
from envs.highway.env import draw_oval, exit_of, outcome, took_wrong_exit
from envs.highway.tasks import family_of


class HighwayWorld(ParallelEnv):  # type: ignore[misc]
    """Each car gets the reward and the ending that it would get alone, and the others drive on without it."""

    def __init__(
        self, env: gymnasium.Env, name: str, options: dict[str, Any], render_mode: str | None
    ) -> None:
        self.simulator = cast(Any, env.unwrapped)
        self._family, self.render_mode = family_of(type(self.simulator)), render_mode
        self.possible_agents = [f"car_{number}" for number in range(len(self.simulator.controlled_vehicles))]
        self.agents: list[str] = []
        self._spaces = self.simulator.observation_space[0], self.simulator.action_space[0]
        self._options, self._step_limit = options, env.spec and env.spec.max_episode_steps
        decisions_per_second = self.simulator.config["policy_frequency"]
        self.metadata = {
            "name": name,
            "render_modes": ["rgb_array"],
            "render_fps": decisions_per_second,
            "step_seconds": 1 / decisions_per_second,
            "image_layout": "CHW",
            "has_time_limit": bool(self._step_limit or options.get("duration")),
            "is_slow": True,
            "metrics_group": "Highway",
            "metric_units": METRIC_UNITS,
            "outcomes": OUTCOMES,
            "creeping_m_per_s": 0.0 if self._family == "parking" else CREEPING_M_PER_S,
        }
        if (observation := self.simulator.config["observation"]["observation_config"])[
            "type"
        ] == "Kinematics":
            self.metadata["vehicle_features"] = observation.get("features", ())

    def observation_space(self, agent: str) -> Space:
        return self._spaces[0]

    def action_space(self, agent: str) -> Space:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        draw_oval(self.simulator, self._options, seed)
        observations, _ = self.simulator.reset(seed=seed)
        self.agents = list(self.possible_agents)
        self._cars = dict(zip(self.agents, self.simulator.controlled_vehicles, strict=True))
        self._exits = {name: exit_of(car, self._options) for name, car in self._cars.items()}
        self._actions: dict[str, Any] = {}  # highway-env wants one for a car that has ended too
        self._speeds: dict[str, list[float]] = {name: [] for name in self.agents}
        return dict(zip(self.agents, observations, strict=True)), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        simulator = self.simulator
        for name in self.agents:
            refuse_nan(actions[name])
            self._actions[name] = actions[name]
        seen, _, _, is_late, _ = simulator.step(tuple(self._actions.values()))
        is_late |= len(self._speeds[self.agents[0]]) + 1 == self._step_limit
        observations = {
            name: each for name, each in zip(self._cars, seen, strict=True) if name in self.agents
        }
        rewards, terminated, truncated, infos = {}, {}, {}, {name: dict[str, Any]() for name in self.agents}
        for name in self.agents:
            with self._alone(car := self._cars[name]):
                rewards[name] = float(simulator._reward(actions[name]))
                terminated[name] = bool(simulator._is_terminated())
            truncated[name] = bool(is_late) and not terminated[name]
            self._speeds[name].append(abs(float(car.speed)))
            if terminated[name] or is_late:
                flags = self._outcome(car, self._exits[name], terminated[name])
                infos[name]["episode_metrics"] = flags | {"speed": float(np.mean(self._speeds[name]))}
                if not car.crashed and car in simulator.road.vehicles:  # a wreck stays in the way
                    simulator.road.vehicles.remove(car)
        self.agents = [name for name in self.agents if not infos[name]]
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()

    def _outcome(self, car: Any, its_exit: str | None, terminated: bool) -> dict[str, bool]:
        if self._family == "parking":
            return outcome(self._family, terminated, car.crashed, False, terminated)
        is_off_road = not car.on_road or took_wrong_exit(self.simulator, car, its_exit)
        has_arrived = self._family == "intersection" and self.simulator.has_arrived(car)
        verdict = False if terminated and not has_arrived else None  # a subclass's own ending is no success
        return outcome(self._family, terminated, car.crashed, is_off_road, verdict)

    @contextlib.contextmanager
    def _alone(self, car: Any) -> Iterator[None]:
        """highway-env's rewards and endings read its first controlled car, or all of them together."""
        cars, self.simulator.controlled_vehicles = self.simulator.controlled_vehicles, [car]
        try:
            yield
        finally:
            self.simulator.controlled_vehicles = cars
