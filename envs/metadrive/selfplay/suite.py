"""`suite_selfplay.load`: the settings of a task of many agents."""

import functools
from typing import Annotated, Any, Literal

import gin

from envs.metadrive.requirements import check_requirements
from envs.metadrive.selfplay.env import SelfPlayEnv
from envs.metadrive.selfplay.strangers import load_stranger
from envs.metadrive.selfplay.tasks import TASKS, SelfPlayTwin, Settings
from envs.sim.actions import Actions
from framework.core.annotations import Positive, PositiveInt, Range, Scored
from framework.core.errors import UserError, suggest

_HALF = 0.5


@gin.configurable(module="suite_selfplay", denylist=["env_name", "render_mode", "simulator"])
def load(
    env_name: str,
    num_agents: Scored[PositiveInt | None] = None,
    strangers: Scored[str | None] = None,
    stranger_share: Scored[Annotated[float, Range(0, 1)]] = _HALF,
    action_repeat: Annotated[int, Range(1, 10)] = 1,
    brake_exponent: Annotated[float, Range(1, 10)] = 1.0,
    half_steering_speed_m_per_s: Positive | None = None,
    mend_parking: Scored[bool] = True,
    twin: SelfPlayTwin | None = None,
    render_mode: Literal["rgb_array", "rgb_array_list"] | None = None,
    simulator: Literal["MetaDrive", "the twin"] = "MetaDrive",
) -> SelfPlayEnv:
    """Make one of `TASKS` as a PettingZoo parallel environment. docs/selfplay.md has the settings."""
    if env_name not in TASKS:
        raise UserError(f"MetaDrive has no task of many agents '{env_name}'. {suggest(env_name, TASKS)}")
    if (num_agents or 0) > (most := TASKS[env_name].num_agents):
        raise UserError(
            f"the {env_name} takes {most} agents at most. Lower the number.", "suite_selfplay.load.num_agents"
        )
    if stranger_share != _HALF and not strangers:
        raise UserError(
            "there are no strangers to have a share. Set suite_selfplay.load.strangers to 'IDM' or a run.",
            "suite_selfplay.load.stranger_share",
        )
    actions = Actions(None, False, brake_exponent, half_steering_speed_m_per_s)
    share = stranger_share if strangers else 0.0
    settings = Settings(env_name, num_agents or most, actions, action_repeat, strangers, share, mend_parking)
    load_stranger(settings)  # to refuse one that does not fit before anything starts
    env = SelfPlayEnv(settings, simulator, render_mode)
    env.metadata["fast_world"] = functools.partial(SelfPlayEnv, settings, "the twin", render_mode)
    if twin:
        env.metadata["batched_simulator"] = functools.partial(_make_twin, settings, twin)
        env.metadata |= {"check_evaluation": check_requirements, "has_difficulty": True}
    elif simulator == "MetaDrive":
        check_requirements()
    return env


def _make_twin(settings: Settings, twin: SelfPlayTwin) -> Any:
    from envs.metadrive.selfplay.twin import (
        SelfPlaySimulator,  # only a run that uses numba pays for its import
    )

    return SelfPlaySimulator(settings, twin)
