"""The scene that users' reward terms and observations read. docs/extending.md explains its fields."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from envs.sim.scenario import Records, record
from envs.sim.state import SEAT
from framework.core.errors import UserError

NUM_NEAR_CARS, NUM_ROUTE_POINTS = 16, 14
SIGHT_M, LONGEST_SECONDS = 50.0, 10.0  # what a distance or a time is where no car comes into it


def _floats(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "f4")


# Those that a seat holds, and that cost nothing to compute.
_MOTION = (
    *("speed", "acceleration", "longitudinal_jerk", "lateral_jerk", "steering", "throttle"),
    *("crashed_vehicle", "crashed_object", "on_broken_line"),
)
EGO = record(
    **_floats("yaw_rate lateral_speed length_m width_m remaining_m headway_m headway_s time_to_collision_s")
)
NEAR_CAR = record(
    is_present="?",
    is_vehicle="?",
    **_floats(
        "x_m y_m heading velocity_x velocity_y length_m width_m along_m aside_m gap_m time_to_collision_s"
    ),
)
OWN_LANE = record(index="i4", count="i4", **_floats("offset_m heading width_m left_edge_m right_edge_m"))
ROUTE_POINT = record(**_floats("x_m y_m heading width_m"))


class Surroundings(NamedTuple):
    ego: Records
    cars: Records
    lane: Records
    route: Records

    @classmethod
    def allocate(cls, *shape: int) -> "Surroundings":
        return cls(
            np.zeros(shape, EGO),
            np.zeros((*shape, NUM_NEAR_CARS), NEAR_CAR),
            np.zeros(shape, OWN_LANE),
            np.zeros((*shape, NUM_ROUTE_POINTS), ROUTE_POINT),
        )


class NoSuchField(UserError, AttributeError):
    """A mistake in a user's function, which `hasattr` also understands."""


class Scene:
    """A batch of egos after a simulator step. Each field is a read-only array, [batch] or [batch, item]."""

    def __init__(self, seats: Records, look_around: Callable[[], Surroundings]) -> None:
        self._seats, self._look_around = seats, look_around

    @classmethod
    def blank(cls, size: int) -> "Scene":
        return cls(np.zeros(size, SEAT), lambda: Surroundings.allocate(size))

    def __len__(self) -> int:
        return len(self._seats)

    @cached_property
    def _around(self) -> Surroundings:
        return self._look_around()

    def __getattr__(self, name: str) -> Any:
        if name in _MOTION:
            vars(self)[name] = _column(self._seats, name)
        elif name in EGO.names:  # type: ignore[operator]
            vars(self)[name] = _column(self._around.ego, name)
        elif name in Surroundings._fields[1:]:
            vars(self)[name] = _Part(name, getattr(self._around, name))
        else:
            raise no_such_field("a scene", name, [*_MOTION, *(EGO.names or ()), *Surroundings._fields[1:]])
        return vars(self)[name]


class _Part:
    def __init__(self, name: str, records: Records) -> None:
        self._name, self._records = name, records

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self._records.dtype.names:
            raise no_such_field(f"scene.{self._name}", name, self._records.dtype.names)
        return _column(self._records, name)


def _column(records: Records, name: str) -> np.ndarray:
    column = records[name].copy()
    column.flags.writeable = False
    return column


def no_such_field(owner: str, name: str, names: Iterable[str]) -> NoSuchField:
    return NoSuchField(f"{owner} has no field '{name}'. It has {', '.join(names)}.")


Term = TypeVar("Term")


def array_term(term: Term) -> Term:
    """Mark a reward term, a function or a class, as a function of a `Scene`. It runs in any simulator."""
    term.works_on_arrays = True  # type: ignore[attr-defined]
    return term


def try_on_a_scene(function: Callable[[Scene], Any], what: str, setting: str, size: int) -> Any:
    """Return what a user's function gives for a blank scene, so that a mistake shows before any step."""
    try:
        with np.errstate(all="ignore"):
            return function(Scene.blank(size))
    except NoSuchField as error:
        raise UserError(f"{what} fails, as {error.message}", setting) from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"{what} fails on a scene's arrays: {str(error).rstrip('.')}. They have a row for each "
            "environment, so use NumPy's functions in place of 'if', min and max.",
            setting,
        ) from None


def try_term(term: Any, name: str, setting: str, size: int) -> None:
    """Raise `UserError` unless a reward term gives a number for each row of a scene."""
    result = try_on_a_scene(term, f"the reward term '{name}'", setting, size)
    if np.shape(result) not in ((), (size,)) or np.asarray(result).dtype.kind not in "biuf":
        raise UserError(
            f"the reward term '{name}' must give a number for each environment, but for {size} it gave "
            f"{np.asarray(result).dtype} {np.shape(result)}. Reduce over the cars, as with .min(axis=1).",
            setting,
        )
