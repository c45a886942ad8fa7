"""The task as a PettingZoo parallel environment, one scene at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv
from PIL import Image, ImageDraw

from envs.driving import CREEPING_M_PER_S, METRIC_UNITS, OUTCOMES, refuse_nan
from envs.scenarios.library import Entry
from envs.scenarios.settings import AS_SCORED, STARTING_STEPS, Settings
from envs.sim.state import DRIVING, IDM, NONE, POLICY, RECORDING, STEP_SECONDS, TIMEOUT
from envs.sim.video import Overview, draw_round
from framework.collect.seeding import SEED_RANGES, Split
from framework.core.errors import UserError

if TYPE_CHECKING:
    from envs.scenarios.simulator import ScenarioSimulator

_DRIVERS = {None: POLICY, "IDM": IDM, "recording": RECORDING}
_MOST_STARTS_PER_SEAT = STARTING_STEPS // 2 + 1  # a seat stays empty for a step between two agents


def scenes_of(splits: Mapping[Split, Sequence[Entry]], split: Split) -> Sequence[Entry]:
    if not splits[split]:
        count = len({entry for each in splits.values() for entry in each})
        remedy = {
            "train": "Set suite_scenarios.load.test_share and validation_share to 0 to train on all",
            "validation": "Raise suite_scenarios.load.validation_share",
            "test": "Set suite_scenarios.load.test_share = 1 to score on all",
        }[split]
        raise UserError(
            f"none of the source's {count:,} scenes falls in the {split} split. {remedy}, or add files."
        )
    return splits[split]


class ScenarioWorld(ParallelEnv):  # type: ignore[misc]
    """`reset` takes the options 'split' and 'driver'. Its seeds take the split's scenes in turn.

    Args:
        uses_metadrive: for the recordings of the test split.
    """

    def __init__(
        self,
        settings: Settings,
        splits: Mapping[Split, Sequence[Entry]],
        uses_metadrive: bool,
        render_mode: str | None,
    ) -> None:
        self.settings, self.splits, self.render_mode = settings, splits, render_mode
        self._uses_metadrive = uses_metadrive
        scenes = [entry for each in splits.values() for entry in each]
        self._num_seats = settings.num_seats
        self.possible_agents = [f"agent{number}" for number in range(self._num_seats * _MOST_STARTS_PER_SEAT)]
        self.agents: list[str] = []
        is_recorded = all(each.num_tracks for each in scenes)
        self.metadata: dict[str, Any] = {
            "name": "scenarios",
            "simulator": "our simulator",
            "num_seats": self._num_seats,
            "render_modes": ["rgb_array"],
            "render_fps": 1 / STEP_SECONDS / settings.action_repeat,
            "one_per_process": uses_metadrive and any(each.num_tracks for each in scenes),
            "environment_bytes": 150e6,
            "has_splits": True,
            "has_time_limit": True,
            "scenario_counts": {
                split: (len(splits[split]), f"suite_scenarios.load.{split}_share")
                for split in ("validation", "test")
                if is_recorded or not splits[split]
            },
            "metrics_group": "Scenarios",
            "metric_units": METRIC_UNITS | {"route_length": "m", "displacement": "m"},
            "outcomes": OUTCOMES,
            "creeping_m_per_s": CREEPING_M_PER_S,
            "creeping_remedy": "lower ScenarioTraining.failure_penalty, or raise its arrival_bonus.",
            "drivers": ["IDM", *["recording"] * is_recorded],
            **settings.actions.metadata,
        }
        self.simulator: ScenarioSimulator | None = None
        self._seed = -1
        self._overview: Overview | None = None
        self._fates: dict[int, int] = {}  # of the seats that the latest step has ended

    def observation_space(self, agent: str) -> Space:
        return self.settings.space

    def action_space(self, agent: str) -> Space:
        return self.settings.actions.space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        split, driver = (options or {}).get("split", "train"), (options or {}).get("driver")
        if driver not in (None, *self.metadata["drivers"]):
            raise ValueError(f"there is no driver {driver!r}, only {' and '.join(self.metadata['drivers'])}.")
        self._seed, scenes = self._seed + 1 if seed is None else seed, scenes_of(self.splits, split)
        first_seed = SEED_RANGES[split].start if self._seed in SEED_RANGES[split] else 0
        self.scene = scenes[(self._seed - first_seed) % len(scenes)]
        self.close()
        self.simulator = simulator = self._new_simulator(self._uses_metadrive and split == "test")
        simulator.our_driver, self._overview, self._fates = _DRIVERS[driver], None, {}
        simulator.start_one_world()
        rows = np.arange(simulator.num_seats)
        observations = simulator.reset(rows, np.full(len(rows), self._seed), np.ones(len(rows)))
        self._rows = self._seated()
        self.agents = list(self._rows)
        if not self.agents:
            raise UserError(f"no car fits the roads of {self.scene.name}. Widen its lanes, or leave it out.")
        return self._by_agent(observations, self._rows), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        simulator = self.simulator
        assert simulator, "reset it first"
        batch = np.zeros((simulator.num_seats, 2), np.float32)
        batch[list(self._rows.values())] = [actions[name] for name in self._rows]
        refuse_nan(batch)
        observations, rewards, _, _ = simulator.step(batch)
        rows, outcomes, costs = self._seated(), simulator.state.seats["outcome"][0].copy(), simulator.costs()
        infos: dict[str, dict[str, Any]] = {name: {"cost": costs[row].item()} for name, row in rows.items()}
        if ended := [name for name, row in rows.items() if outcomes[row] != DRIVING]:
            metrics = simulator.episode_metrics(np.array([rows[name] for name in ended]))
            for place, name in enumerate(ended):
                infos[name]["episode_metrics"] = {
                    key: each[place].item() for key, each in metrics.items() if not key.startswith("reward_")
                }
        self._fates = {rows[name]: outcomes[rows[name]] for name in ended}
        simulator.vacate(list(self._fates))
        self._rows = self._seated()
        self.agents = list(self._rows)
        return (
            self._by_agent(observations, rows),
            {name: rewards[row].item() for name, row in rows.items()},
            {name: bool(DRIVING < outcomes[row] < TIMEOUT) for name, row in rows.items()},
            {name: bool(outcomes[row] == TIMEOUT) for name, row in rows.items()},
            infos,
        )

    def render(self) -> np.ndarray | None:
        """Draw a district whole, and a recording round its first car."""
        if not (self.render_mode and self.simulator):
            return None
        state = self.simulator.state
        agents, step = state.agents[0, : state.worlds["num_slots"][0]].copy(), state.worlds["num_steps"][0]
        fates = dict.fromkeys(self._rows.values(), DRIVING) | self._fates
        agents["is_present"][list(fates)] = True
        if self.scene.num_tracks:
            followed = min(self._rows.values(), default=min(fates, default=0))
            picture = draw_round(state.atlas.scenario(0), agents, fates, step, followed)
        else:
            self._overview = self._overview or Overview(state.atlas.scenario(0))
            picture = self._overview.draw(agents, fates, step)
        ImageDraw.Draw(image := Image.fromarray(picture)).text((6, 4), self.scene.name)
        return np.array(image)

    def close(self) -> None:
        if self.simulator:
            self.simulator.close()

    def _new_simulator(self, uses_metadrive: bool) -> "ScenarioSimulator":
        # Only a run that uses numba, or MetaDrive, pays for its import.
        from envs.scenarios.simulator import ScenarioSimulator

        if uses_metadrive and self.scene.num_tracks:
            from envs.metadrive.requirements import check_requirements

            check_requirements()
            from envs.scenarios.original import OriginalSimulator

            alone = dataclasses.replace(self.settings, num_recorded_agents=1, num_seats=1)
            return OriginalSimulator(alone, [self.scene], AS_SCORED)
        return ScenarioSimulator(self.settings, [self.scene], AS_SCORED, starting_steps=STARTING_STEPS)

    def _seated(self) -> dict[str, int]:
        assert self.simulator
        rows = np.flatnonzero(self.simulator.state.seats["agent"][0] != NONE).tolist()
        return {f"agent{self.simulator.books.trips['number'][0, row]}": row for row in rows}

    @staticmethod
    def _by_agent(observations: Mapping[str, np.ndarray], rows: Mapping[str, int]) -> dict[str, Any]:
        copies = {key: each.copy() for key, each in observations.items()}
        return {name: {key: each[row] for key, each in copies.items()} for name, row in rows.items()}
