"""Builds the same maps and cars with less work. Each replacement gives the result of the original."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from metadrive.base_class import base_object, randomizable
from metadrive.component import pg_space
from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.lane.straight_lane import StraightLane
from metadrive.component.navigation_module import base_navigation, node_network_navigation
from metadrive.component.pgblock import create_pg_block_utils, intersection, ramp
from metadrive.component.pgblock.pg_block import PGBlock
from metadrive.constants import Decoration
from metadrive.utils import config, random_utils
from metadrive.utils.math import Vector
from metadrive.utils.pg.utils import get_lanes_bounding_box

from envs.metadrive.fast.lanes import put_off_line

_IMMUTABLE = (type(None), bool, int, float, str, type)


@contextlib.contextmanager
def building_quickly() -> Iterator[None]:
    """Patch map and car building for the block alone, so MetaDrive's own environments are untouched."""
    bounds: dict[tuple[Any, Any], Any] = {}
    is_on_a_road = functools.partial(_is_on_a_road, bounds)
    seeded = (randomizable, base_object, pg_space, base_navigation, node_network_navigation)
    patches = [
        *((module, "get_np_random", _generator) for module in seeded),
        *(
            (module, "check_lane_on_road", is_on_a_road)
            for module in (create_pg_block_utils, intersection, ramp)
        ),
        *(
            (module, "copy", SimpleNamespace(deepcopy=_deepcopy, copy=copy.copy))
            for module in (base_object, config)
        ),
        (
            base_object,
            "sns",
            SimpleNamespace(color_palette=lambda name: [(0.5, 0.5, 0.5)] * 3),
        ),  # never drawn
        (Vector, "__add__", _add),
        (PGBlock, "_construct_lane_line_segment", put_off_line),
        (StraightLane, "polygon", property(_corners)),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


class _LazyGenerator:
    """A random generator that is seeded at its first use. Seeding is slow, and many are never used."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    @functools.cached_property
    def _generator(self) -> np.random.RandomState:
        generator = np.random.RandomState(np.random.MT19937(_NoSeed()))  # type: ignore[arg-type]
        generator.seed(random_utils._int_list_from_bigint(random_utils.hash_seed(self._seed)))
        return generator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._generator, name)


class _NoSeed(np.random.bit_generator.ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [0] * n_words


def _generator(seed: int | None = None, return_seed: bool = False) -> Any:
    generator = _LazyGenerator(seed := random_utils.create_seed(seed))
    return (generator, seed) if return_seed else generator


def _deepcopy(value: Any) -> Any:
    """Deep-copy a config quickly, as a tree of plain values."""
    if isinstance(value, _IMMUTABLE):
        return value
    if type(value) is dict:
        return {key: _deepcopy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_deepcopy, value))
    if type(value) is config.Config:
        clone = object.__new__(config.Config)
        entries = _deepcopy(value._config)
        vars(clone).update(vars(value), **entries, _config=entries, _types=dict(value._types))
        return clone
    return copy.deepcopy(value)


def _add(vector: Any, other: Any) -> Any:
    x, y = (other, other) if isinstance(other, int | float | np.number) else (other[0], other[1])
    return Vector((vector[0] + x, vector[1] + y))


def _corners(lane: Any) -> np.ndarray:
    """Return a straight lane's four corners. Bullet takes the convex hull, so more points add nothing."""
    end_m, half_m = np.ceil(lane.length), lane.width / 2
    return np.array(
        [lane.position(*each) for each in ((0, half_m), (end_m, half_m), (end_m, -half_m), (0, -half_m))]
    )


def _is_on_a_road(
    curve_bounds: dict[tuple[Any, Any], Any],
    road_network: Any,
    lane: Any,
    positive: float = 0,
    ignored: Any = None,
    ignore_intersection_checking: bool = False,
) -> bool:
    """Return whether an edge of a new lane crosses the map built so far."""
    if ignore_intersection_checking:
        return True
    right, left, top, bottom = get_lanes_bounding_box([lane])
    edge = None
    for start, roads in road_network.graph.items():
        for end, lanes in roads.items():
            if not lanes or (start, end) in (ignored, (Decoration.start, Decoration.end)):
                continue
            if not (bounds := curve_bounds.get((lanes[0], lanes[-1]))):
                bounds = get_lanes_bounding_box(lanes)
                if isinstance(lanes[0], CircularLane):  # a straight one may yet be moved
                    curve_bounds[lanes[0], lanes[-1]] = bounds
            if bounds[1] > right or left > bounds[0] or bounds[3] > top or bottom > bounds[2]:
                continue
            edge = edge or [
                tuple(map(float, lane.position(along_m, positive * lane.width / 2.0)))
                for along_m in range(1, int(lane.length))
            ]
            for other in lanes:
                for along_m, aside_m in map(other.local_coordinates, edge):
                    if abs(aside_m) <= other.width / 2.0 and 0 <= along_m <= other.length:
                        return True
    return False
