"""Collisions of two boxes, by separating axes."""

import math

from envs.highway.fast.bodies import OBSTACLE, Body
from envs.highway.fast.compiling import kernel
from envs.highway.fast.lanes import dot, norm, unit
from envs.highway.fast.steering import velocity


@kernel
def collide(car: Body, other: Body, seconds: float) -> None:
    """Mark two bodies that overlap, and give those that will within `seconds` a push apart."""
    if not (
        (car["check_collisions"] or other["check_collisions"]) and car["collidable"] and other["collidable"]
    ):
        return
    reach_m = (car["diagonal"] + other["diagonal"]) / 2 + car["speed"] * seconds
    if norm(other["position"] - car["position"]) > reach_m:
        return
    overlaps, will_overlap, push = _separate(car, other, (velocity(car) - velocity(other)) * seconds)
    if not (car["solid"] and other["solid"]):
        car["hit"] |= overlaps and not car["solid"]
        other["hit"] |= overlaps and not other["solid"]
        return
    if overlaps:
        car["crashed"] = other["crashed"] = True
    if will_overlap:
        car["has_impact"] = other["has_impact"] = True
        car["impact"], other["impact"] = push if other["kind"] == OBSTACLE else push / 2, -push / 2


@kernel
def _shadow(body: Body, axis: complex) -> tuple[float, float]:
    """Return the ends of a body's projection on an axis."""
    local = axis * unit(-body["heading"])
    half_m = (abs(local.real) * body["LENGTH"] + abs(local.imag) * body["WIDTH"]) / 2
    return dot(body["position"], axis) - half_m, dot(body["position"], axis) + half_m


@kernel
def _clearance_m(low: float, high: float, other_low: float, other_high: float) -> float:
    return other_low - high if low < other_low else low - other_high


@kernel
def _separate(car: Body, other: Body, travel: complex) -> tuple[bool, bool, complex]:
    """Return whether they overlap now, whether they do during their `travel`, and the least push."""
    overlaps, will_overlap, least_m, push = True, True, math.inf, 0j
    for heading in (car["heading"], other["heading"]):
        for side in (-1 + 0j, 1j, 1 + 0j, -1j):
            axis = side * unit(heading)
            (low, high), (other_low, other_high) = _shadow(car, axis), _shadow(other, axis)
            overlaps &= _clearance_m(low, high, other_low, other_high) <= 0
            shift_m = dot(travel, axis)
            clearance_m = _clearance_m(
                low + min(shift_m, 0.0), high + max(shift_m, 0.0), other_low, other_high
            )
            will_overlap &= clearance_m <= 0
            if abs(clearance_m) < least_m:
                least_m = abs(clearance_m)
                push = least_m * (axis if dot(car["position"] - other["position"], axis) > 0 else -axis)
    return overlaps, will_overlap, push
