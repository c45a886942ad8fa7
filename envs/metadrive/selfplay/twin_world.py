"""One world of the twin under the task's own rules, for `--fast` and for other libraries."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from envs.metadrive.selfplay.env import Report
from envs.metadrive.selfplay.tasks import HORIZON, SelfPlayTwin, Settings
from envs.metadrive.selfplay.twin import SelfPlaySimulator
from envs.sim.actions import Actions
from envs.sim.queries import route_completions
from envs.sim.scenario import Records, Scenario
from envs.sim.state import CAR, IDM, NONE, POLICY


class TwinWorld:
    def __init__(self, settings: Settings) -> None:
        plain = dataclasses.replace(
            settings, actions=Actions(None, False), action_repeat=1, strangers=None, stranger_share=0.0
        )
        self.twin = SelfPlaySimulator(plain, SelfPlayTwin.as_scored(), HORIZON)
        self.twin.start(plain.num_seats, 1, lambda *progress: None)
        self._rows = np.arange(plain.num_seats)

    def reset(self, seed: int) -> dict[int, Report]:
        self.twin.end_worlds()
        first = self.twin.reset(self._rows, np.full(len(self._rows), seed), np.ones(len(self._rows)))
        return {number: Report(first[row]) for number, row in self._seated().items()}

    def step(self, controls: Mapping[int, np.ndarray | None]) -> dict[int, Report]:
        twin, actions, rows = self.twin, np.zeros((len(self._rows), 2)), self._seated()
        agents, seats = twin.state.agents[0], twin.state.seats[0]
        for number, each in controls.items():
            agents["driver"][seats["agent"][rows[number]]] = IDM if each is None else POLICY
            actions[rows[number]] = 0 if each is None else each
        observations, rewards, _, _ = twin.step(actions)
        completions, ended = np.zeros(len(self._rows)), np.flatnonzero(seats["outcome"])
        completions[ended] = route_completions(twin.state, ended)
        columns = (
            each.tolist() for each in (rewards, twin.costs(), seats["speed"], seats["outcome"], completions)
        )
        reports = list(map(Report, observations.copy(), *columns))
        rows = self._seated()
        twin.free_seats()
        return {number: reports[row] for number, row in rows.items()}

    def scenario(self) -> Scenario:
        return self.twin.state.atlas.scenario(0)

    def bodies(self) -> tuple[Records, dict[int, int]]:
        agents = self.twin.state.agents[0, : self.twin.state.worlds["num_slots"][0]]
        slots = np.flatnonzero(agents["is_present"] & (agents["kind"] == CAR)).tolist()
        return agents, {slot: int(self.twin.lives.wrecks["number"][0, slot]) for slot in slots}

    def close(self) -> None:
        self.twin.close()

    def _seated(self) -> dict[int, int]:
        rows = np.flatnonzero(self.twin.state.seats["agent"][0] != NONE)
        return dict(zip(self.twin.lives.tickets["number"][0, rows].tolist(), rows.tolist(), strict=True))
