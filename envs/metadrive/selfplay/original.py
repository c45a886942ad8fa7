"""One world of MetaDrive's own class for a task. Its seeds are ours, so that episodes repeat."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
from metadrive.component.buildings.base_building import BaseBuilding
from metadrive.component.pgblock.intersection import InterSection
from metadrive.component.pgblock.roundabout import Roundabout
from metadrive.component.pgblock.t_intersection import TInterSection
from metadrive.envs import marl_envs
from metadrive.envs.marl_envs import marl_parking_lot
from metadrive.manager.base_manager import BaseManager
from metadrive.policy.idm_policy import IDMPolicy

import envs.metadrive.simulator  # noqa: F401  (which keeps the engine from downloading assets)
from envs.metadrive.env import MetaDriveTask
from envs.metadrive.selfplay.env import Report
from envs.metadrive.selfplay.maps import read_task_map
from envs.metadrive.selfplay.tasks import TASKS
from envs.sim.scenario import Records, Scenario
from envs.sim.state import AGENT, CAR, CRASH, OBSTACLE, OFF_ROAD, SUCCESS, TIMEOUT

_OUTCOMES = {
    "arrive_dest": SUCCESS,
    "crash_vehicle": CRASH,
    "crash_building": CRASH,
    "out_of_road": OFF_ROAD,
    "max_step": TIMEOUT,
}


class OriginalWorld:
    def __init__(self, name: str, num_agents: int, mend_parking: bool = True) -> None:
        self._task, self._num_agents, self._mend_parking = TASKS[name], num_agents, mend_parking
        self.env: Any = None

    def reset(self, seed: int) -> dict[int, Report]:
        MetaDriveTask.take_engine_for(self)  # a used environment would carry its cars into the next episode
        config = {"num_agents": self._num_agents, "log_level": logging.CRITICAL}
        self.env, self._random = (
            getattr(marl_envs, self._task.class_name)(config),
            np.random.default_rng(seed),
        )
        self._drivers: dict[int, Any] = {}
        self.env.lazy_init()
        BaseManager.seed(self.env.engine.spawn_manager, seed)  # its own method ignores a seed
        if self._task.is_parking and self._mend_parking:
            _start_newcomers_apart(self.env.agent_manager)
        with _leaving_no_trace():
            observations, _ = self.env.reset()
        return {_number(name): Report(each) for name, each in observations.items()}

    def step(self, controls: Mapping[int, np.ndarray | None]) -> dict[int, Report]:
        env, cars = self.env, self.env.agents
        env._DEBUG_RANDOM_SEED = int(self._random.integers(2**31))  # from which it draws a newcomer's place
        actions = {f"agent{n}": self._idm(n) if each is None else each for n, each in controls.items()}
        observations, rewards, has_ended, _, infos = env.step(actions)
        reports = {}
        for name, observation in observations.items():
            info, report = infos[name], Report(observation)
            if name in actions:
                report = Report(observation, float(rewards[name]), float(info["cost"]), info["velocity"])
            if has_ended[name]:
                outcome = next((each for flag, each in _OUTCOMES.items() if info[flag]), OFF_ROAD)
                completion = 1.0 if outcome == SUCCESS else float(cars[name].navigation.route_completion)
                report = report._replace(outcome=outcome, route_completion=completion)
            reports[_number(name)] = report
        return reports

    def scenario(self) -> Scenario:
        return read_task_map(self.env, self._task)

    def bodies(self) -> tuple[Records, dict[int, int]]:
        cars = self.env.agents | self.env.agent_manager.dying_agents
        booths = [each for each in self.env.engine.get_objects().values() if isinstance(each, BaseBuilding)]
        bodies = np.zeros(len(cars) + len(booths), AGENT)
        for body, each in zip(bodies, [*cars.values(), *booths], strict=True):
            body["position"], body["direction"] = complex(*each.position), np.exp(1j * each.heading_theta)
            body["half_length"], body["half_width"] = each.LENGTH / 2, each.WIDTH / 2
            body["is_present"], body["kind"] = True, OBSTACLE if each in booths else CAR
        return bodies, dict(enumerate(map(_number, cars)))

    def close(self) -> None:
        if self.env is not None:
            self.env.close()
            self.env = None

    def _idm(self, number: int) -> Any:
        if number not in self._drivers:
            self._drivers[number] = IDMPolicy(
                self.env.agents[f"agent{number}"], int(self._random.integers(2**31))
            )
        return self._drivers[number].act()


def generate_task_map(name: str) -> Scenario:
    with contextlib.closing(OriginalWorld(name, 1)) as world:
        world.reset(0)
        return world.scenario()


def _start_newcomers_apart(manager: Any) -> None:
    """The parking class draws a newcomer's place and goal, and then resets the car without them.

    So all start on one spot, in each other. The other five classes hand the car its config, and so does this.
    """
    propose = manager.propose_new_vehicle

    def propose_with_its_config() -> tuple[Any, ...]:
        name, car, info = propose()

        def reset_once() -> None:
            del car.reset
            car.reset(car.config.copy())

        car.reset = reset_once
        return name, car, info

    manager.propose_new_vehicle = propose_with_its_config


class _SortedSet(set):
    """MetaDrive draws a parking space from a set, whose order would differ from process to process."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=str))


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """These tasks overwrite the length of their blocks' arms, which all later maps would inherit."""
    with contextlib.ExitStack() as stack:
        for block in (TInterSection, InterSection, Roundabout):
            stack.enter_context(mock.patch.object(block, "EXIT_PART_LENGTH", block.EXIT_PART_LENGTH))
        stack.enter_context(mock.patch.object(marl_parking_lot, "set", _SortedSet, create=True))
        yield


def _number(name: str) -> int:
    return int(name.removeprefix("agent"))
