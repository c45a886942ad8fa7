"""What stands or drives on a scenario's roads beside the ego."""

from typing import Any


def other_bodies(simulator: Any) -> list[Any]:
    """Return MetaDrive's traffic, and then its obstacles: cones, barriers, warnings and broken-down cars."""
    managers = simulator.engine.managers
    return [
        body
        for name in ("traffic_manager", "object_manager")
        if name in managers
        for body in managers[name].spawned_objects.values()
    ]


def is_obstacle(body: Any) -> bool:
    return not hasattr(body, "navigation")


def extent_m(body: Any) -> tuple[float, float]:
    """Return a body's size along its heading and across it."""
    if not is_obstacle(body):
        return body.LENGTH, body.WIDTH
    if hasattr(body, "RADIUS"):  # MetaDrive gives that as its length and width
        return 2 * body.RADIUS, 2 * body.RADIUS
    return body.WIDTH, body.LENGTH  # a barrier lies across the lane
