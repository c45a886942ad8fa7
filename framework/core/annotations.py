"""What a configurable declares so that confs can be checked against it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """The numbers that a parameter accepts, as in `Annotated[float, Range(0, 1)]`."""

    low: float
    high: float = math.inf
    exclusive: bool = False

    def __contains__(self, number: float) -> bool:
        return self.low < number < self.high if self.exclusive else self.low <= number <= self.high

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"above {self.low}" if self.exclusive else f"of at least {self.low}"
        if self.exclusive:
            return f"above {self.low} and below {self.high}"
        return f"from {self.low} to {self.high}"


@dataclass(frozen=True)
class ChosenBy:
    """Marks a default constructor that is built or not according to another setting.

    Options of one that was not built are an error, unless a later line changed that setting.
    """

    setting: str


OPERATIONAL, SCORED, SHAPES_TRAINING = object(), object(), object()

# A setting that does not affect learning: changing it continues the same run.
Operational = Annotated[T, OPERATIONAL]
# A setting that decides what a return is worth. Runs that differ in one are never ranked by return.
Scored = Annotated[T, SCORED]
# One that does so for training's episodes alone.
ShapesTraining = Annotated[T, SHAPES_TRAINING]
# A default constructor that is only built for some observation or action spaces.
BySpaces = Annotated[T, ChosenBy("create_environment.env_name")]

PositiveInt = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
Positive = Annotated[float, Range(0, exclusive=True)]
NonNegative = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]


def builds(*parts: Callable[..., Any]) -> Callable[[T], T]:
    """Declare the configurables that the decorated one calls by itself.

    The conf checks record what a run builds at its start. This adds what it calls only later, and the parts
    whose bindings become inactive, rather than wrong, when it is replaced or switched off.
    """

    def declare(configurable: Any) -> Any:
        configurable.built_parts = parts
        return configurable

    return declare
