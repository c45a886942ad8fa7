"""Worlds of many agents as rows of a batch.

An agent takes a free seat, which is one of its world's rows, and keeps it for its episode. A vacancy counts
as an episode too, of steps that are not `PRESENT`: it terminates when an agent arrives, so that frame stacks
and memories start anew. A world's seed, its failures and its `Episode` go by its first row.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.collect.episode import Episode
from framework.collect.world import AgentsStep, World
from framework.core.errors import UserError
from framework.core.masks import MASK_KEY
from framework.core.spaces import as_action
from framework.data.signals import PRESENT


@dataclass
class _Seating:
    seated: dict[Any, Episode] = field(default_factory=dict)  # by the agent's name; `env_index` is its row
    ended: list[Episode] = field(default_factory=list)
    lingering: set[Any] = field(default_factory=set)  # names that have ended, but that the world still lists


class WorldBatch(LocalBatch):
    """`World`s stepped in turn in this process. A vacant row holds a valid observation of no meaning."""

    def __init__(self, make_env: Callable[[], gymnasium.Env], rows: range, buffers: StepBuffers) -> None:
        super().__init__(make_env, rows, buffers)
        self._seatings: dict[int, _Seating] = {}

    def readings(self) -> dict[str, float]:
        """Return the first world's agents, and the fates of those that have gone."""
        seating = self._seatings[self._rows.start]
        outcomes = self._envs[self._rows.start].metadata.get("outcomes", ())
        counts = {
            it.replace("_", " "): sum(bool(each.metrics.get(it)) for each in seating.ended) for it in outcomes
        }
        return {"agents": len(seating.seated), **(counts or {"ended": len(seating.ended)})}

    def _begin(self, env: gymnasium.Env, episode: Episode, first: AgentsStep) -> None:
        world, start = _world(env), episode.env_index
        self._seatings[start] = _Seating()
        if not world.parallel.agents:
            raise UserError(f"{world.name} has no agent after a reset. Start each episode with at least one.")
        has_mask_in_info = any(MASK_KEY in (each or ()) for each in first.infos.values())
        if has_mask_in_info and MASK_KEY not in self.buffers.started:
            raise UserError(
                f"{world.name} gives its {MASK_KEY} in the info, where no policy sees it. Make it an entry "
                "of each agent's Dict observation."
            )
        self._admit(env, episode, first, np.zeros(self._num_seats, bool))
        for each in self.buffers.started.values():
            each[start + len(world.parallel.agents) : start + self._num_seats] = each[start]

    def _advance(self, env: gymnasium.Env, episode: Episode, actions: np.ndarray) -> bool:
        buffers, start = self.buffers, episode.env_index
        rows, seating = slice(start, start + self._num_seats), self._seatings[start]
        by_name = {
            name: as_action(self._action_space, actions[agent.env_index - start])
            for name, agent in seating.seated.items()
        }
        step, _, _, is_cut, _ = env.step(by_name)
        for each in (buffers.reward, buffers.terminated, buffers.truncated, *buffers.signals.values()):
            each[rows] = 0
        for key, each in buffers.stepped.items():
            each[rows] = buffers.started[key][rows]
        still_there = set(_world(env).parallel.agents)
        for name, agent in list(seating.seated.items()):
            terminated = bool(step.terminated.get(name))
            truncated = not terminated and bool(is_cut or step.truncated.get(name) or name not in still_there)
            agent.length += 1
            if name in step.observations or not terminated:
                self._write(buffers.stepped, agent.env_index, _entry(env, step, "observations", name))
            self._note_step(
                env,
                agent,
                _entry(env, step, "rewards", name),
                terminated,
                truncated,
                step.infos.get(name) or {},
            )
            buffers.signals[PRESENT][agent.env_index] = True
            if terminated or truncated:
                seating.ended.append(seating.seated.pop(name))
                seating.lingering.add(name)
        seating.lingering &= still_there
        was_taken = buffers.signals[PRESENT][rows] > 0
        if not is_cut:
            self._admit(env, episode, step, was_taken)
        if seating.seated:
            return False
        buffers.terminated[rows] |= ~was_taken
        episode.agents = tuple(seating.ended)
        episode.total_reward = fmean(each.total_reward for each in episode.agents)
        return True

    def _admit(self, env: gymnasium.Env, episode: Episode, step: AgentsStep, was_taken: np.ndarray) -> None:
        """Seat the new agents, but in no row that another has only just left."""
        world, seating, buffers = _world(env), self._seatings[episode.env_index], self.buffers
        free = iter((episode.env_index + np.flatnonzero(~was_taken)).tolist())
        for name in world.parallel.agents:
            if name in seating.seated or name in seating.lingering:
                continue
            if (row := next(free, None)) is None:
                raise UserError(
                    f"{world.name} has more than {self._num_seats} agents at step {episode.length}, with "
                    "those that have just ended. Raise its metadata['num_seats'], or add possible_agents."
                )
            seating.seated[name] = agent = Episode(row, episode.seed)
            self._write_first(env, agent, _entry(env, step, "observations", name))
            if episode.length:
                buffers.terminated[row] = True


def local_batch(make_env: Callable[[], gymnasium.Env], rows: range, buffers: StepBuffers) -> LocalBatch:
    """Return the kind of batch that fills such buffers."""
    return (WorldBatch if PRESENT in buffers.signals else LocalBatch)(make_env, rows, buffers)


def _entry(env: gymnasium.Env, step: AgentsStep, part: str, name: Any) -> Any:
    if name not in (entries := getattr(step, part)):
        raise UserError(
            f"the {part} of {_world(env).name} lack {name!r}. Give an agent its observation from the step in "
            "which it joins, and a reward for each of its actions, up to the step in which it ends."
        )
    return entries[name]


def _world(env: gymnasium.Env) -> World:
    assert isinstance(env.unwrapped, World)
    return env.unwrapped
