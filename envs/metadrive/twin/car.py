"""A car's motion: Bullet's raycast vehicle, reduced to a plane and two axles."""

import math

import numpy as np

from envs.metadrive.rewards import MAX_SPEED
from envs.metadrive.twin.compiling import kernel
from envs.metadrive.twin.geometry import clip, dot, norm, unit
from envs.metadrive.twin.records import Record

NUM_SUBSTEPS, SUBSTEP_SECONDS = 5, 0.02

_GRAVITY = 9.81
_SIDE_DAMPING = 0.2  # the share of a wheel's sideways velocity that Bullet takes away in a substep
_IDLE_BRAKE_IMPULSE = 2.0
_AT_REST = 1e-3

_FIELDS = (
    "length width height mass front_m rear_m half_track_m centre_height_m friction max_steering "
    "min_engine_force max_engine_force min_brake_impulse max_brake_impulse share"
)
# MetaDrive's ego, and its small, medium, large and extra large cars. `share` is a model's part of traffic.
MODELS = np.array(
    [
        (4.515, 1.852, 1.19, 1100, 1.05234, 1.4166, 0.815, 0.54, 0.9, math.radians(40), 750, 850, 80, 180, 0),
        (4.3, 1.7, 1.7, 800, 1.385, 1.11, 0.7, 0.54, 0.9, math.radians(50), 350, 550, 35, 80, 0.2),
        (4.6, 1.85, 1.37, 1200, 1.285, 1.203, 0.803, 0.54, 0.75, math.radians(45), 650, 850, 60, 150, 0.3),
        (4.87, 2.046, 1.85, 1300, 1.5301, 1.2183, 0.75, 0.54, 0.8, math.radians(40), 450, 650, 60, 120, 0.3),
        (5.74, 2.3, 2.8, 1600, 1.726, 1.075, 0.931, 0.64, 0.7, math.radians(35), 500, 700, 50, 100, 0.2),
        # A cone, a warning and a barrier, of which only the size counts.
        *((length, width, *[1] * 4, *[0] * 9) for length, width in ((0.4, 0.4), (1, 1), (0.3, 2))),
    ],
    [(name, "f8") for name in _FIELDS.split()],
).view(np.recarray)  # fmt: skip
EGO_MODEL, CONE_MODEL, WARNING_MODEL, BARRIER_MODEL = 0, 5, 6, 7


def _dynamics(m: Record) -> np.recarray:
    """Return what a substep needs of each model. Inertias are those of a box, and impulses are an axle's."""
    yaw, roll, pitch = (
        m.mass * (a**2 + b**2) / 12
        for a, b in ((m.length, m.width), (m.width, m.height), (m.length, m.height))
    )
    grip = m.friction * m.mass * _GRAVITY * SUBSTEP_SECONDS / (m.front_m + m.rear_m)

    def side_mass(lever_m: np.ndarray) -> np.ndarray:
        return 2 * _SIDE_DAMPING / (1 / m.mass + lever_m**2 / yaw + m.centre_height_m**2 / roll)

    columns = {
        "per_mass": 1 / m.mass,
        "per_inertia": 1 / yaw,
        "front_m": m.front_m,
        "rear_m": m.rear_m,
        "front_side_mass": side_mass(m.front_m),
        "rear_side_mass": side_mass(m.rear_m),
        "braking_mass": 0.5 / (1 / m.mass + m.half_track_m**2 / yaw + m.centre_height_m**2 / pitch),
        "scrub_inertia": side_mass(m.front_m) * m.half_track_m**2,
        "front_grip": grip * m.rear_m,
        "rear_grip": grip * m.front_m,
        "grip_shift": m.friction * m.centre_height_m / (m.front_m + m.rear_m),  # for each unit of impulse
    }
    return np.rec.fromarrays(list(columns.values()), dtype=[(name, "f8") for name in columns])


DYNAMICS = _dynamics(MODELS)


@kernel
def set_controls(car: Record, steering: float, throttle: float) -> None:
    """Hold the controls, each within ±1, for a step. Positive steering turns left."""
    car.wheel = unit(clip(steering, -1.0, 1.0) * MODELS[car.model].max_steering)
    car.throttle = clip(throttle, -1.0, 0.0 if car.speed > MAX_SPEED else 1.0)


@kernel
def is_obstacle(car: Record) -> bool:
    return car.model >= CONE_MODEL


@kernel
def is_at_rest(car: Record) -> bool:
    """Return whether a substep would change nothing."""
    return car.throttle <= 0 and dot(car.velocity, car.velocity) + car.yaw_rate**2 < _AT_REST**2


@kernel
def advance(car: Record) -> None:
    """Take one substep: move, and then apply the wheels' impulses."""
    car.position += car.lead
    car.heading += car.lead_turn
    car.direction *= _small_turn(car.lead_turn)
    car.lead, car.lead_turn = car.velocity * SUBSTEP_SECONDS, car.yaw_rate * SUBSTEP_SECONDS

    model, ahead = DYNAMICS[car.model], car.direction * _small_turn(car.lead_turn)
    velocity = car.velocity * ahead.conjugate()
    front_velocity = (velocity + 1j * (car.yaw_rate * model.front_m)) * car.wheel.conjugate()
    rear_velocity = velocity - 1j * (car.yaw_rate * model.rear_m)
    # Braking takes load, and so grip, from the rear wheels. That lengthens a full stop by a quarter.
    shift = clip(model.grip_shift * car.last_push, -model.rear_grip, model.front_grip)
    front = car.wheel * _axle_impulse(car, front_velocity, model.front_side_mass, model.front_grip - shift)
    rear = _axle_impulse(car, rear_velocity, model.rear_side_mass, model.rear_grip + shift)
    car.last_push = (front + rear).real
    car.velocity += (front + rear) * ahead * model.per_mass
    scrub = model.scrub_inertia * car.wheel.imag**2 * car.yaw_rate  # both front wheels have the same angle
    car.yaw_rate += (front.imag * model.front_m - rear.imag * model.rear_m - scrub) * model.per_inertia


@kernel
def finish_step(car: Record) -> None:
    """After the substeps, update the speed, and undo the drift of the direction's length."""
    car.speed = norm(car.velocity)
    car.direction *= 1.5 - 0.5 * dot(car.direction, car.direction)


@kernel
def _axle_impulse(car: Record, velocity: complex, side_mass: float, grip: float) -> complex:
    """Return the impulse of two wheels from their velocity, both as forwards + i·leftwards of the wheels."""
    sideways = -side_mass * velocity.imag
    if car.throttle > 0:
        forwards = 2 * car.engine_force * car.throttle * SUBSTEP_SECONDS
    else:
        most = 2 * (-car.throttle * car.brake_impulse if car.throttle < 0 else _IDLE_BRAKE_IMPULSE)
        forwards = clip(-DYNAMICS[car.model].braking_mass * velocity.real, -most, most)
    demand_squared = sideways**2 + (forwards / 2) ** 2
    if demand_squared > grip**2:  # the wheels skid
        return complex(forwards, sideways) * (grip / math.sqrt(demand_squared))
    return complex(forwards, sideways)


@kernel
def _small_turn(angle: float) -> complex:
    """Return `unit(angle)` for a substep's turn, without the sine and cosine."""
    square = angle * angle
    return complex(1 - square * 0.5, angle * (1 - square * (1 / 6)))
