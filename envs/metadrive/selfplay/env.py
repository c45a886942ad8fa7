"""A task of many agents as a PettingZoo parallel environment, on either simulator."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv

from envs.driving import CREEPING_M_PER_S, METRIC_UNITS, OUTCOMES, outcome_flags, refuse_nan
from envs.metadrive.selfplay.strangers import load_stranger
from envs.metadrive.selfplay.tasks import HORIZON, Settings
from envs.sim.scenario import Records, Scenario
from envs.sim.state import DRIVING, STEP_SECONDS, SUCCESS, TIMEOUT
from envs.sim.video import Overview


class Report(NamedTuple):
    """What a step of the simulator has brought an agent. A new agent has only an observation."""

    observation: np.ndarray
    reward: float = 0.0
    cost: float = 0.0
    speed: float = 0.0
    outcome: int = DRIVING
    route_completion: float = 0.0  # once it has an outcome


class OneWorld(Protocol):
    """A simulator's world, whose agents are numbered as they start."""

    def reset(self, seed: int) -> dict[int, Report]: ...

    def step(self, controls: Mapping[int, np.ndarray | None]) -> dict[int, Report]:
        """Step all agents that drive. IDM chooses the controls that are None."""

    def scenario(self) -> Scenario: ...

    def bodies(self) -> tuple[Records, dict[int, int]]:
        """Return all that is on the road as `AGENT` records, and the agents' numbers by their places."""

    def close(self) -> None: ...


@dataclass
class _Agent:
    latest: Report
    is_stranger: bool
    policy: Any = None  # a stranger's own copy, which holds its frame stack
    reward: float = 0.0  # since its last action
    cost: float = 0.0
    num_steps: int = 0
    speed_sum: float = 0.0


class SelfPlayEnv(ParallelEnv):  # type: ignore[misc]
    """Strangers are not among its agents. With the reset option {'driver': 'IDM'}, IDM drives those too."""

    def __init__(self, settings: Settings, simulator: str, render_mode: str | None) -> None:
        self.settings, self.render_mode, self._space = settings, render_mode, settings.observation_space
        self.possible_agents = [_name(number) for number in range(settings.num_agents + HORIZON)]
        self.agents: list[str] = []
        self.metadata: dict[str, Any] = {
            "name": settings.name,
            "simulator": simulator,
            "num_seats": settings.num_seats,
            "step_seconds": None if settings.strangers else STEP_SECONDS * settings.action_repeat,
            "render_modes": ["rgb_array", "rgb_array_list"],
            "render_fps": 1 / STEP_SECONDS / (settings.action_repeat if render_mode == "rgb_array" else 1),
            "one_per_process": True,
            "environment_bytes": 150e6,
            "has_time_limit": True,
            "metrics_group": "MetaDrive",
            "metric_units": METRIC_UNITS,
            "outcomes": OUTCOMES,
            "creeping_m_per_s": 0.0 if settings.task.is_parking else CREEPING_M_PER_S,
            "creeping_remedy": "lower SelfPlayTwin.failure_penalty, or raise its arrival_bonus.",
            "drivers": ["IDM"],
            **settings.actions.metadata,
        }
        self._world: OneWorld | None = None
        self._overview: Overview | None = None
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        return self._space

    def action_space(self, agent: str) -> Space:
        return self.settings.actions.space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        if (driver := (options or {}).get("driver")) not in (None, "IDM"):
            raise ValueError(f"there is no driver {driver!r}, only 'IDM'.")
        if self._world is None:
            self._world, self._stranger = self._new_world(), load_stranger(self.settings)
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self._idm_drives, self._num_steps = bool(driver), 0
        self._all: dict[int, _Agent] = {}
        self._driving: dict[int, _Agent] = {}
        self._unreported: dict[str, _Agent] = {}  # ours, until `step` has told of their end
        self._pictures: list[np.ndarray] = []
        self._take(self._world.reset(int(self._random.integers(2**31))))
        self.agents = list(self._unreported)
        return self._observations(), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        had_acted = set(self.agents)
        self._hold(actions)
        # Nobody would act in a world of strangers alone, so it runs on until one of ours starts.
        while (
            self._driving
            and self._num_steps < HORIZON
            and all(it.is_stranger for it in self._driving.values())
        ):
            self._hold({})

        observations = self._observations()
        rewards, terminated, truncated, infos = {}, {}, {}, {}
        for name, agent in list(self._unreported.items()):
            outcome = agent.latest.outcome if name in had_acted else DRIVING  # a newcomer's comes next time
            terminated[name], truncated[name] = outcome not in (DRIVING, TIMEOUT), outcome == TIMEOUT
            rewards[name], infos[name] = 0.0, dict[str, Any](cost=0.0)
            if name in had_acted:
                rewards[name], infos[name]["cost"] = agent.reward, agent.cost
                agent.reward = agent.cost = 0.0
            if outcome != DRIVING:
                infos[name]["episode_metrics"] = _metrics(self._unreported.pop(name))
        self.agents = list(self._unreported)
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        if self.render_mode == "rgb_array_list":
            pictures, self._pictures = self._pictures, []
            return pictures
        return self._draw() if self.render_mode else None

    def close(self) -> None:
        if self._world:
            self._world.close()

    def _hold(self, actions: Mapping[str, Any]) -> None:
        assert self._world, "reset it first"
        held = {number: self._controls(agent, actions, number) for number, agent in self._driving.items()}
        for _ in range(self.settings.action_repeat):
            if self._driving:  # a newcomer stands until the next action
                self._num_steps += 1
                self._take(self._world.step({it: held.get(it, np.zeros(2)) for it in self._driving}))

    def _controls(self, agent: _Agent, actions: Mapping[str, Any], number: int) -> np.ndarray | None:
        if agent.policy is None and (agent.is_stranger or self._idm_drives):
            return None
        action = agent.policy.act(agent.latest.observation) if agent.policy else actions[_name(number)]
        refuse_nan(action)
        return self.settings.actions.controls(action, agent.latest.speed)

    def _take(self, reports: Mapping[int, Report]) -> None:
        for number, report in reports.items():
            if agent := self._all.get(number):
                agent.latest, agent.num_steps = report, agent.num_steps + 1
                agent.reward, agent.cost = agent.reward + report.reward, agent.cost + report.cost
                agent.speed_sum += report.speed
                if report.outcome != DRIVING:
                    del self._driving[number]
                continue
            is_stranger = number > 0 and self._random.random() < self.settings.stranger_share
            self._all[number] = self._driving[number] = agent = _Agent(report, is_stranger)
            if not is_stranger:
                self._unreported[_name(number)] = agent
            elif self._stranger:
                agent.policy = copy.copy(self._stranger)
        if self.render_mode == "rgb_array_list":
            self._pictures.append(self._draw())

    def _observations(self) -> dict[str, np.ndarray]:
        return {name: agent.latest.observation for name, agent in self._unreported.items()}

    def _draw(self) -> np.ndarray:
        assert self._world, "reset it first"
        self._overview = self._overview or Overview(self._world.scenario())
        bodies, numbers = self._world.bodies()
        agents = {place: self._all[number] for place, number in numbers.items()}
        fates = {
            place: it.latest.outcome
            for place, it in agents.items()
            if it.latest.outcome or not it.is_stranger
        }
        return self._overview.draw(bodies, fates)

    def _new_world(self) -> OneWorld:
        if self.metadata["simulator"] == "MetaDrive":
            from envs.metadrive.selfplay.original import OriginalWorld

            return OriginalWorld(self.settings.name, self.settings.num_agents, self.settings.mend_parking)
        from envs.metadrive.selfplay.twin_world import TwinWorld

        return TwinWorld(self.settings)


def _name(number: int) -> str:
    return f"agent{number}"


def _metrics(agent: _Agent) -> dict[str, Any]:
    outcome, completion = agent.latest.outcome, min(max(agent.latest.route_completion, 0.0), 1.0)
    return outcome_flags(OUTCOMES[outcome - SUCCESS]) | {
        "speed": agent.speed_sum / agent.num_steps,
        "route_completion": 1.0 if outcome == SUCCESS else completion,
    }
