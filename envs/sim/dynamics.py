"""A car's motion: a raycast vehicle, as Bullet has it, reduced to a plane and two axles."""

import math

import numpy as np

from envs.sim.compiling import float32, kernel
from envs.sim.geometry import clip, dot, norm, wrap
from envs.sim.scenario import Record, record
from envs.sim.state import MAX_SPEED

NUM_SUBSTEPS, SUBSTEP_SECONDS = 5, 0.02

_GRAVITY = 9.81
_SIDE_DAMPING = 0.2  # the share of a wheel's sideways velocity that a substep takes away
_IDLE_BRAKE_IMPULSE = 2.0
_AT_REST = 1e-3

_FIELDS = (
    "length width height mass front_m rear_m half_track_m centre_height_m friction max_steering "
    "min_engine_force max_engine_force min_brake_impulse max_brake_impulse share"
)
# A standard car, and then small, medium, large and extra large ones, with MetaDrive's figures. `share` is a
# model's part of traffic.
MODELS = np.array(
    [
        (4.515, 1.852, 1.19, 1100, 1.05234, 1.4166, 0.815, 0.54, 0.9, math.radians(40), 750, 850, 80, 180, 0),
        (4.3, 1.7, 1.7, 800, 1.385, 1.11, 0.7, 0.54, 0.9, math.radians(50), 350, 550, 35, 80, 0.2),
        (4.6, 1.85, 1.37, 1200, 1.285, 1.203, 0.803, 0.54, 0.75, math.radians(45), 650, 850, 60, 150, 0.3),
        (4.87, 2.046, 1.85, 1300, 1.5301, 1.2183, 0.75, 0.54, 0.8, math.radians(40), 450, 650, 60, 120, 0.3),
        (5.74, 2.3, 2.8, 1600, 1.726, 1.075, 0.931, 0.64, 0.7, math.radians(35), 500, 700, 50, 100, 0.2),
    ],
    [(name, "f8") for name in _FIELDS.split()],
).view(np.recarray)  # fmt: skip
STANDARD_MODEL = 0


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
        "max_steering": m.max_steering,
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
    return np.rec.fromarrays(list(columns.values()), dtype=[(name, "f4") for name in columns])


DYNAMICS = _dynamics(MODELS)

# The moving cars of a step, field by field, so that the processor advances several with one instruction.
WIDTH = 8
BODIES = record(
    **dict.fromkeys(["shift", "direction", "velocity", "lead"], ("f4", (2, WIDTH))),  # x, and y
    **dict.fromkeys(["turn", "lead_turn", "yaw_rate", "last_push", "least_push", "most_push"], ("f4", WIDTH)),
    **dict.fromkeys(["steering", *(DYNAMICS.dtype.names or ())], ("f4", WIDTH)),
)
_ZERO, _TINY, _SIXTH, _HALF, _ONE, _DT = map(float32, (0, 1e-12, 1 / 6, 0.5, 1, SUBSTEP_SECONDS))


@kernel
def set_controls(car: Record, steering: float, throttle: float) -> None:
    """Hold the controls, each within ±1, for a step. Positive steering turns left."""
    car.steering = clip(steering, -1.0, 1.0)
    car.throttle = clip(throttle, -1.0, 0.0 if car.speed > MAX_SPEED else 1.0)


@kernel
def is_at_rest(car: Record) -> bool:
    """Return whether a substep would change nothing."""
    return (car.speed < _AT_REST) and (car.throttle == 0 or (car.throttle < 0 and not car.can_reverse))


@kernel
def load_body(car: Record, bodies: Record, i: int) -> None:
    """Make a car body `i`, with its controls and its model."""
    load_motion(car, bodies, i)
    # An axle's forward impulse is what would stop it, held within two bounds. Under throttle those are equal.
    engine = 2 * car.engine_force * car.throttle * SUBSTEP_SECONDS
    brake = 2 * (-car.throttle * car.brake_impulse if car.throttle < 0 else _IDLE_BRAKE_IMPULSE)
    is_driven = (car.throttle > 0) | ((car.throttle < 0) & car.can_reverse)
    bodies.least_push[i] = engine if is_driven else -brake
    bodies.most_push[i] = engine if is_driven else brake
    model = DYNAMICS[car.model]
    bodies.steering[i], bodies.max_steering[i] = car.steering, model.max_steering
    bodies.per_mass[i], bodies.per_inertia[i] = model.per_mass, model.per_inertia
    bodies.front_m[i], bodies.rear_m[i] = model.front_m, model.rear_m
    bodies.front_side_mass[i], bodies.rear_side_mass[i] = model.front_side_mass, model.rear_side_mass
    bodies.braking_mass[i], bodies.scrub_inertia[i] = model.braking_mass, model.scrub_inertia
    bodies.front_grip[i], bodies.rear_grip[i] = model.front_grip, model.rear_grip
    bodies.grip_shift[i] = model.grip_shift


@kernel
def load_motion(car: Record, bodies: Record, i: int) -> None:
    _put(bodies.direction, i, car.direction)
    _put(bodies.velocity, i, car.velocity)
    _put(bodies.lead, i, car.lead)
    bodies.yaw_rate[i], bodies.lead_turn[i], bodies.last_push[i] = car.yaw_rate, car.lead_turn, car.last_push


@kernel
def store_motion(car: Record, bodies: Record, i: int) -> None:
    """Move the car as its body has moved since it was last stored."""
    car.position += _get(bodies.shift, i)
    car.heading = wrap(car.heading + bodies.turn[i])
    bodies.shift[0, i] = bodies.shift[1, i] = bodies.turn[i] = 0
    direction, velocity = _get(bodies.direction, i), _get(bodies.velocity, i)
    car.direction = direction * (
        _ONE + _HALF * (_ONE - dot(direction, direction))
    )  # or its length would drift
    car.velocity, car.speed, car.yaw_rate = velocity, norm(velocity), bodies.yaw_rate[i]
    car.lead, car.lead_turn, car.last_push = _get(bodies.lead, i), bodies.lead_turn[i], bodies.last_push[i]


@kernel
def advance(b: Record) -> None:
    """Take one substep of `BODIES`: move, and then apply the wheels' impulses."""
    for i in range(WIDTH):
        _put(b.shift, i, _get(b.shift, i) + _get(b.lead, i))
        _put(b.direction, i, _get(b.direction, i) * _small_turn(b.lead_turn[i]))
        b.turn[i] += b.lead_turn[i]
        yaw_rate, wheel = b.yaw_rate[i], _wheel_direction(b.steering[i] * b.max_steering[i])
        _put(b.lead, i, _get(b.velocity, i) * _DT)
        b.lead_turn[i] = yaw_rate * _DT

        ahead = _get(b.direction, i) * _small_turn(b.lead_turn[i])
        velocity = _get(b.velocity, i) * ahead.conjugate()
        front_velocity = (velocity + complex(_ZERO, yaw_rate * b.front_m[i])) * wheel.conjugate()
        rear_velocity = velocity - complex(_ZERO, yaw_rate * b.rear_m[i])
        # Braking takes load, and so grip, from the rear wheels. That lengthens a full stop by a quarter.
        shift = clip(b.grip_shift[i] * b.last_push[i], -b.rear_grip[i], b.front_grip[i])
        front = wheel * _axle_impulse(b, i, front_velocity, b.front_side_mass[i], b.front_grip[i] - shift)
        rear = _axle_impulse(b, i, rear_velocity, b.rear_side_mass[i], b.rear_grip[i] + shift)
        b.last_push[i] = (front + rear).real
        _put(b.velocity, i, _get(b.velocity, i) + (front + rear) * ahead * b.per_mass[i])
        scrub = b.scrub_inertia[i] * wheel.imag * wheel.imag * yaw_rate  # both front wheels have one angle
        b.yaw_rate[i] += (front.imag * b.front_m[i] - rear.imag * b.rear_m[i] - scrub) * b.per_inertia[i]


@kernel
def _axle_impulse(b: Record, i: int, velocity: complex, side_mass: float, grip: float) -> complex:
    """Return the impulse of two wheels from their velocity, both as forwards + i·leftwards of the wheels."""
    sideways = -side_mass * velocity.imag
    forwards = clip(-b.braking_mass[i] * velocity.real, b.least_push[i], b.most_push[i])
    demand = np.sqrt(sideways * sideways + forwards * forwards * _HALF * _HALF + _TINY)
    return complex(forwards, sideways) * min(_ONE, grip / demand)  # beyond their grip, the wheels skid


@kernel
def _small_turn(angle: float) -> complex:
    """Return `unit(angle)` for a substep's turn."""
    square = angle * angle
    return complex(_ONE - square * _HALF, angle * (_ONE - square * _SIXTH))


@kernel
def _wheel_direction(angle: float) -> complex:
    """Return `unit(angle)` to 1e-4, for up to a radian."""
    direction = _small_turn(angle * _HALF * _HALF * _HALF)
    for _ in range(3):
        direction *= direction
    return direction


@kernel
def _get(vectors: np.ndarray, i: int) -> complex:
    return complex(vectors[0, i], vectors[1, i])


@kernel
def _put(vectors: np.ndarray, i: int, vector: complex) -> None:
    vectors[0, i], vectors[1, i] = vector.real, vector.imag
