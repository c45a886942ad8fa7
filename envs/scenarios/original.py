"""A recorded scene in MetaDrive's ScenarioEnv, which moves the cars and says how the episode ends.

Our simulator mirrors it, so that one piece of code observes, rewards and draws both.
"""

import logging
from typing import Any
from unittest import mock

import numpy as np
from metadrive.envs import scenario_env
from metadrive.policy.replay_policy import ReplayEgoCarPolicy
from metadrive.scenario.scenario_description import ScenarioDescription

from envs.metadrive.env import MetaDriveTask
from envs.metadrive.simulator import NoObservation
from envs.scenarios.formats.scenarionet import KINDS
from envs.scenarios.simulator import ScenarioSimulator
from envs.scenarios.stepping import CHOOSE, JUDGE, step_worlds
from envs.sim.scenario import POSE, Records, Scenario
from envs.sim.state import CRASH, DRIVING, OBSTACLE, OFF_ROAD, RECORDING, STEP_SECONDS, SUCCESS, TIMEOUT

_CONFIG = {
    "num_scenarios": 1,
    "log_level": logging.CRITICAL,
    "use_bounding_box": True,  # or each car would have the size of one of four models
    "filter_overlapping_car": False,  # or those within 8 m of the ego would be left out
    "no_light": True,  # they end nothing there, and the mirror judges them
    "agent_observation": NoObservation,
}
# Its own cones and barriers have fixed sizes and never go, so an obstacle is a standing vehicle there.
_TYPES = {kind: name for name, kind in KINDS.items()} | {OBSTACLE: "VEHICLE"}
_HEIGHT_M = 1.5


class OriginalSimulator(ScenarioSimulator):
    """One world, whose one agent is the recording's first car."""

    name = "ScenarioEnv"
    env: Any = None

    def start_episodes(self, rows: np.ndarray, seeds: np.ndarray, difficulties: np.ndarray) -> None:
        super().start_episodes(rows, seeds, difficulties)
        MetaDriveTask.take_engine_for(self)
        config = _CONFIG | {"reactive_traffic": self.settings.others_react}
        if self.our_driver == RECORDING:
            config["agent_policy"] = ReplayEgoCarPolicy
        # It would open a dataset among its assets, and then replace that with the scene that it is given.
        with mock.patch.object(scenario_env, "ScenarioDataManager", scenario_env.ScenarioOnlineDataManager):
            self.env = scenario_env.ScenarioOnlineEnv(config)
        scenario = self.state.atlas.scenario(0)
        self._known: set[str] = set()
        self._origin = complex(self.state.agents["position"][0, 0])
        self.env.set_scenario(describe(scenario, self._origin))
        self.env.reset(seed=0)
        self.state.agents["driver"][0, 1:] = RECORDING  # whoever drives them there, we do not
        self._mirror()

    def close(self) -> None:
        super().close()
        if self.env is not None:
            self.env.close()
            self.env = None

    def _step_worlds(self, worlds: np.ndarray, steps: Records) -> None:
        seat, car = self.state.seats[0, 0], self.state.agents[0, 0]
        for step in range(len(steps)):
            out = steps[step : step + 1]
            step_worlds(self.state, self.books, worlds, self._controls, out, CHOOSE)
            if not seat["has_stepped"]:
                continue
            *_, info = self.env.step([float(car["steering"]), float(car["throttle"])])
            self._mirror()
            seat["crashed_vehicle"] = info["crash_vehicle"]
            seat["crashed_object"] = info["crash"] and not info["crash_vehicle"]
            driver = car["driver"]
            step_worlds(self.state, self.books, worlds, self._controls, out, JUDGE)
            # Its verdict stands in place of ours, which measures along a smoothed path.
            is_late = seat["num_steps"] >= self.books.trips["horizon"][0, 0]
            flags = {
                CRASH: info["crash"],
                OFF_ROAD: info["out_of_road"],
                SUCCESS: info["arrive_dest"],
                TIMEOUT: is_late,
            }
            seat["outcome"] = next((outcome for outcome, flag in flags.items() if flag), DRIVING)
            if seat["outcome"] == DRIVING:
                car["is_present"], car["driver"], car["seat"] = True, driver, 0
            out[0, 0, 0] = seat

    def _mirror(self) -> None:
        agents, traffic = self.state.agents[0], self.env.engine.traffic_manager
        scenario, step = self.state.atlas.scenario(0), self.state.worlds["num_steps"][0]
        agents["is_present"], bodies = False, self.env.engine.get_objects()
        for number, name in traffic.scenario_id_to_obj_id.items():
            agent, track, body = agents[int(number)], scenario.tracks[int(number)], bodies[name]
            if name not in self._known:
                self._known.add(name)
                poses = scenario.poses[track["first_pose"] :][: track["num_poses"]]
                pose = poses[np.clip(step - track["first_step"], 0, len(poses) - 1)]
                agent["half_length"], agent["half_width"] = poses[0]["half_length"], poses[0]["half_width"]
                if self.settings.others_react and int(number):  # or its IDM would start from rest
                    body.set_velocity(body.heading, float(pose["speed"]))
            agent["is_present"], agent["position"] = True, complex(*body.position) + self._origin
            agent["heading"], agent["direction"] = body.heading_theta, np.exp(1j * body.heading_theta)
            agent["velocity"], agent["speed"] = complex(*body.velocity), np.hypot(*body.velocity)
            agent["lead"] = 0


def describe(scenario: Scenario, origin: complex) -> Any:
    """Return the scene in ScenarioNet's format, from its first track's first step on.

    It has no map, which plays no part in ScenarioEnv's rules. Only numbers get there from a user's file.
    """
    first_step = scenario.tracks["first_step"][0]
    length = int((scenario.tracks["first_step"] + scenario.tracks["num_poses"]).max() - first_step)
    tracks = {}
    for number, track in enumerate(scenario.tracks):
        own = scenario.poses[track["first_pose"] :][: track["num_poses"]]
        steps, poses = track["first_step"] - first_step + np.arange(len(own)), np.zeros(length, POSE)
        poses[steps[steps >= 0]] = own[steps >= 0]
        if not number:  # its route there is all of its positions, seen or not
            count = np.append(poses["half_length"], 0).argmin()
            poses[count:] = poses[count - 1]
            poses["speed"][count:] = 0
        if not (is_valid := poses["half_length"] > 0).any():
            continue
        positions, velocities = (poses["position"] - origin) * is_valid, poses["speed"] * poses["direction"]
        state = {
            "position": np.stack([positions.real, positions.imag, np.zeros(length)], 1),
            "velocity": np.stack([velocities.real, velocities.imag], 1).astype(float),
            "heading": np.angle(poses["direction"]).astype(float),
            "length": 2.0 * poses["half_length"],
            "width": 2.0 * poses["half_width"],
            "height": _HEIGHT_M * is_valid,
            "valid": is_valid,
        }
        kind = _TYPES[track["kind"]]
        tracks[str(number)] = {
            "type": kind,
            "state": state,
            "metadata": {"type": kind, "object_id": str(number)},
        }
    metadata = {
        "metadrive_processed": False,
        "coordinate": "metadrive",
        "dataset": "",
        "scenario_id": "",
        "sdc_id": "0",
    }
    return ScenarioDescription(
        id="",
        version="",
        length=length,
        metadata=metadata | {"ts": STEP_SECONDS * np.arange(length)},
        tracks=tracks,
        dynamic_map_states={},
        map_features={},
    )
