"""A traffic manager that skips work with no visible effect. MetaDrive's IDM still makes every decision."""

import math
from typing import Any

from metadrive.manager.traffic_manager import PGTrafficManager

from envs.metadrive.fast.car import Car

# A car is dropped onto the road, and bounces for so long. After that a waiting one creeps 1.5 mm a second.
_SETTLING_STEPS = 25
# Between the centres of two cars that might touch within a step: the longest, and 0.1 s at 80 km/h.
_WAKING_M = 9.0
_SIGHT_M = 52.0  # as MetaDrive's search for neighbours, which reaches 50 m to the nearest part of one


class FastTrafficManager(PGTrafficManager):  # type: ignore[misc]
    def before_reset(self) -> None:
        for car in getattr(self, "_asleep", ()):
            self._wake(car)
        super().before_reset()
        self._cars: dict[Any, Car] = {}
        self._asleep: list[Car] = []
        self._lanes_in_reach: dict[Any, dict[Any, bool]] = {}

    def after_reset(self) -> None:
        (ego,) = self.engine.agent_manager.active_agents.values()
        self._ego = Car(ego, self._neighbours)
        for vehicle in self.spawned_objects.values():
            self._cars[vehicle] = car = Car(vehicle, self._neighbours)
            car.policy = self.engine.get_policy(vehicle.name)
            car.policy.control_object = car
        self._waiting = list(self._cars.values())  # not yet triggered, and not asleep

    def before_step(self) -> dict:
        self._trigger()
        self._ego.observe()
        for car in self._waiting:
            car.observe()
        moving = [self._cars[vehicle] for vehicle in self._traffic_vehicles]
        if self.engine.episode_step == _SETTLING_STEPS:
            for car in self._waiting:
                self._put_to_sleep(car)
            self._asleep, self._waiting = self._waiting, []
        self._wake_near([self._ego, *moving, *self._waiting])

        self._by_lane: dict[Any, list[Car]] = {}
        for car in (self._ego, *self._cars.values()):
            self._by_lane.setdefault(car.lane, []).append(car)
        for car in moving:
            car.drive(*car.policy.act())
        return {}

    def after_step(self, *args: Any, **kwargs: Any) -> dict:
        for vehicle in list(self._traffic_vehicles):
            if not self._cars[vehicle].locate():
                del self._cars[vehicle]
                self._traffic_vehicles.remove(vehicle)
                self.clear_objects([vehicle.id])
        return {}

    def _trigger(self) -> None:
        """Start a block's cars when the ego enters the road before it."""
        blocks = self.block_triggered_vehicles
        if blocks and self._ego.vehicle.lane_index[:2] == (
            blocks[-1].trigger_road.start_node,
            blocks[-1].trigger_road.end_node,
        ):
            for vehicle in self.get_objects(blocks.pop().vehicles).values():
                self._traffic_vehicles.append(vehicle)
                if (car := self._cars[vehicle]) in self._asleep:
                    self._asleep.remove(car)
                    self._wake(car)
                else:
                    self._waiting.remove(car)
                car.observe()

    def _neighbours(self, car: Car) -> list[Car]:
        """Return the cars that IDM could take for the next ahead or behind, on its lane or beside it."""
        target, beside = car.policy.routing_target_lane, car.navigation.current_ref_lanes
        lanes = tuple(beside) if target in beside else (target,)
        in_reach, found = self._lanes_in_reach.setdefault(lanes, {}), []
        for lane, cars in self._by_lane.items():
            if lane not in in_reach:
                in_reach[lane] = any(
                    lane is each or lane.is_previous_lane_of(each) or each.is_previous_lane_of(lane)
                    for each in lanes
                )
            if in_reach[lane]:
                found += [
                    it for it in cars if it is not car and math.dist(it.position, car.position) < _SIGHT_M
                ]
        return found

    def _wake_near(self, awake: list[Car]) -> None:
        """Wake the sleeping cars near a moving one, so that a car that is hit gives way as usual."""
        if not self._asleep:
            return
        points = [car.position for car in awake if car.speed_km_h > 0.1]
        for car in [it for it in self._asleep if any(math.dist(it.position, p) < _WAKING_M for p in points)]:
            self._asleep.remove(car)
            self._waiting.append(car)
            self._wake(car)

    def _put_to_sleep(self, car: Car) -> None:
        """Make Bullet skip the car's body and wheels. Lidar and contact tests still find it."""
        world, body = self.engine.physics_world.dynamic_world, car.vehicle.body
        world.remove(car.vehicle.system)  # which takes the body along
        world.attach(body)
        body.setDeactivationEnabled(True)
        body.setActive(False, True)

    def _wake(self, car: Car) -> None:
        self.engine.physics_world.dynamic_world.attach(car.vehicle.system)
        car.vehicle.body.setDeactivationEnabled(False)
