"""EnvPool itself, which is imported only when a run needs it."""

import functools
import importlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from envs.highway.tasks import TASKS, TWINNED_TASKS
from framework.core.errors import UserError, suggest

MakePool = Callable[..., Any]


def task_spec(env_name: str, options: Mapping[str, Any] | None = None) -> Any:
    envpool = _import_envpool()
    # Under its other names, a driving task would be scored on EnvPool and not on highway-env.
    registered = envpool.registration.registry.specs
    names = [
        name
        for name, (module, *_) in registered.items()
        if name in TWINNED_TASKS or module != "envpool.highway"
    ]
    if env_name not in names:
        advice = "Train it with @suite_highway.load." if env_name in TASKS else suggest(env_name, names)
        raise UserError(
            f"the EnvPool suite has no task '{env_name}'. {advice}",
            "create_environment.env_name",
        )
    return envpool.make_spec(env_name, **(options or {}))


def pool_maker(env_name: str, options: Mapping[str, Any]) -> MakePool:
    return functools.partial(_import_envpool().make_gymnasium, env_name, **options)


def _import_envpool() -> Any:
    # Every pool builds its spaces anew, from float64 bounds.
    warnings.filterwarnings("ignore", ".*Box (low|high)'s precision lowered")
    try:
        return importlib.import_module("envpool")
    except ImportError as error:
        raise UserError(
            f"this conf needs EnvPool, which is an optional extra ({error}). In phasedrive's folder, run: "
            'pip install ".[envpool]"',
            "create_environment.env_load_fn",
        ) from None
