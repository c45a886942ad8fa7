"""A stored policy that drives some of the cars."""

import contextvars
from typing import TYPE_CHECKING, Any

import framework
from envs.metadrive.selfplay.tasks import Settings
from framework.core.errors import UserError

if TYPE_CHECKING:
    from framework.training.policy import Policy

_SETTING = "suite_selfplay.load.strangers"
_is_loading = contextvars.ContextVar("is_loading", default=False)  # a stranger's own strangers do not matter


def load_stranger(settings: Settings) -> "Policy | None":
    """Return the policy of the run folder that `strangers` names, if it names one."""
    if settings.strangers in (None, "IDM") or _is_loading.get():
        return None
    assert settings.strangers
    token = _is_loading.set(True)
    try:
        policy = framework.load_policy(settings.strangers)
        its_env: Any = framework.make_environment(settings.strangers)
    except UserError as error:
        raise UserError(f"strangers are 'IDM' or a run folder, but {error.message}", _SETTING) from None
    finally:
        _is_loading.reset(token)
    theirs = getattr(its_env.unwrapped, "settings", None)
    if not isinstance(theirs, Settings) or _interface(theirs) != _interface(settings):
        raise UserError(
            f"{settings.strangers} observes or acts otherwise than this {settings.name}. Give a run of "
            "self-play with the same sensors, action_repeat, brake_exponent and half_steering_speed_m_per_s.",
            _SETTING,
        )
    return policy


def _interface(settings: Settings) -> tuple[Any, ...]:
    return settings.observation_space, settings.action_repeat, vars(settings.actions)
