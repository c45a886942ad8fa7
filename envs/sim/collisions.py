"""Contacts between two cars. Traffic is blind at crossings, so its cars meet and push each other apart."""

from envs.sim.compiling import kernel
from envs.sim.dynamics import DYNAMICS
from envs.sim.geometry import car_corner, clip, cross, dot, gap_along_own_axes, half_extent
from envs.sim.scenario import Record

_FRICTION = 0.25
_ALLOWED_OVERLAP_M, _CORRECTED_SHARE = 0.01, 0.2


@kernel
def body_offset(car: Record, other: Record) -> complex:
    """Return the vector between two cars' bodies, which are a substep ahead of their reported positions."""
    return other.position + other.lead - car.position - car.lead


@kernel
def collide(car: Record, other: Record) -> None:
    """Stop two cars that overlap from closing any further."""
    gap, normal = gap_along_own_axes(car, other, body_offset(car, other))
    other_gap, other_normal = gap_along_own_axes(other, car, body_offset(other, car))
    if other_gap > gap:  # the face that is hit is the one along which they overlap least
        car, other, gap, normal = other, car, other_gap, other_normal
    if gap >= 0:
        return
    offset = body_offset(car, other)
    arm = _contact_point(car, other, offset, normal)
    closing = _impulse_to_stop(car, other, arm, arm - offset, normal)
    if closing > 0:
        _exchange(car, other, arm, arm - offset, closing * normal)
        sliding = _impulse_to_stop(car, other, arm, arm - offset, 1j * normal)
        friction = clip(sliding, -_FRICTION * closing, _FRICTION * closing)
        _exchange(car, other, arm, arm - offset, friction * 1j * normal)
    correction = normal * (_CORRECTED_SHARE * max(0.0, -gap - _ALLOWED_OVERLAP_M))
    car.position -= correction
    other.position += correction


@kernel
def _contact_point(car: Record, other: Record, offset: complex, normal: complex) -> complex:
    """Return where the other's corners press on the face of `car` with this normal, from `car`'s centre."""
    face_m, half_face_m = half_extent(car, normal), half_extent(car, 1j * normal)
    total_depth, weighted_m = 1e-9, 0.0
    for number in range(4):
        corner = offset + car_corner(other, number)
        depth = max(0.0, face_m - dot(corner, normal))
        total_depth += depth
        weighted_m += depth * clip(cross(normal, corner), -half_face_m, half_face_m)
    return normal * complex(face_m, weighted_m / total_depth)


@kernel
def _impulse_to_stop(car: Record, other: Record, arm: complex, other_arm: complex, axis: complex) -> float:
    """Return the impulse on the other, along a unit vector, after which the contact moves with both cars."""
    ours, theirs = DYNAMICS[car.model], DYNAMICS[other.model]
    relative = car.velocity + 1j * car.yaw_rate * arm - other.velocity - 1j * other.yaw_rate * other_arm
    per_mass = ours.per_mass + cross(arm, axis) ** 2 * ours.per_inertia
    per_mass += theirs.per_mass + cross(other_arm, axis) ** 2 * theirs.per_inertia
    return dot(relative, axis) / per_mass


@kernel
def _exchange(car: Record, other: Record, arm: complex, other_arm: complex, impulse: complex) -> None:
    car.velocity -= impulse * DYNAMICS[car.model].per_mass
    car.yaw_rate -= cross(arm, impulse) * DYNAMICS[car.model].per_inertia
    other.velocity += impulse * DYNAMICS[other.model].per_mass
    other.yaw_rate += cross(other_arm, impulse) * DYNAMICS[other.model].per_inertia
