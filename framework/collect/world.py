"""A PettingZoo parallel environment, in a form that the trainer's Gymnasium wrappers take."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
from pettingzoo import ParallelEnv

from framework.core.errors import UserError

MAX_SEATS = 4_096


class AgentsStep(NamedTuple):
    """What a parallel environment's `step` returns, each by agent."""

    observations: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    terminated: Mapping[Any, Any]
    truncated: Mapping[Any, Any]
    infos: Mapping[Any, Any]


class World(gymnasium.Env):
    """Its spaces are those of one agent. Its actions are by agent, and its observations are `AgentsStep`s."""

    def __init__(self, parallel: ParallelEnv) -> None:
        self.parallel, self.render_mode = parallel, getattr(parallel, "render_mode", None)
        metadata = getattr(parallel, "metadata", {})
        self.name = metadata.get("name", type(parallel.unwrapped).__name__)
        if not (names := getattr(parallel, "possible_agents", None)):
            raise UserError(f"{self.name} names no agent. List them all in its possible_agents.")
        for kind in ("observation", "action"):
            space_of = getattr(parallel, f"{kind}_space")
            setattr(self, f"{kind}_space", space := space_of(names[0]))
            for other in (name for name in names if space_of(name) != space):
                raise UserError(
                    f"all agents share one policy, but in {self.name} '{names[0]}' has the {kind} space "
                    f"{space}, and '{other}' has {space_of(other)}. Pad them to one space, or script one "
                    "kind of agent inside the environment."
                )
        self.metadata = {"num_seats": len(names), **metadata}
        if not 1 <= self.metadata["num_seats"] <= MAX_SEATS:
            raise UserError(
                f"{self.name} would fill {self.metadata['num_seats']:,} rows, and the limit is "
                f"{MAX_SEATS:,}. Set its metadata['num_seats'] to the most agents that one step returns."
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        result = self.parallel.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UserError(f"the reset of {self.name} must return (observations, infos), each by agent.")
        return AgentsStep(result[0], {}, {}, {}, result[1]), {}

    def step(self, action: Any) -> tuple[AgentsStep, float, bool, bool, dict[str, Any]]:
        if len(result := self.parallel.step(action)) != len(AgentsStep._fields):
            raise UserError(
                f"a step of {self.name} must return {', '.join(AgentsStep._fields)}, each by agent."
            )
        return AgentsStep(*result), 0.0, not self.parallel.agents, False, {}

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()
