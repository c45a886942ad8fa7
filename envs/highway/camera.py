"""Renders video frames between decisions, interpolating where the simulator takes few steps a second."""

import math
from typing import Any

import numpy as np

_MIN_FRAMES_PER_SECOND = 15

Poses = dict[Any, np.ndarray]  # each vehicle's x, y and heading


def frames_per_second(simulation_frequency: int) -> int:
    return simulation_frequency * math.ceil(_MIN_FRAMES_PER_SECOND / simulation_frequency)


class Camera:
    """Collects the video frames of one episode."""

    def __init__(self, simulator: Any) -> None:
        frequency = simulator.config["simulation_frequency"]
        self._simulator, self._frames_per_tick = simulator, frames_per_second(frequency) // frequency
        self._poses, self._frames = self._current_poses(), [simulator.render()]

    def capture_tick(self) -> None:
        """Render the frames that lead up to the physics step just taken."""
        before, after = self._poses, self._current_poses()
        for number in range(1, self._frames_per_tick):
            share = number / self._frames_per_tick
            for vehicle in before.keys() & after.keys():
                _place(vehicle, before[vehicle] + share * (after[vehicle] - before[vehicle]))
            self._frames.append(self._simulator.render())
        for vehicle, pose in after.items():
            _place(vehicle, pose)
        self._frames.append(self._simulator.render())
        self._poses = after

    def take_frames(self) -> list[np.ndarray]:
        frames, self._frames = self._frames, []
        return frames

    def _current_poses(self) -> Poses:
        return {each: np.append(each.position, each.heading) for each in self._simulator.road.vehicles}


def _place(vehicle: Any, pose: np.ndarray) -> None:
    vehicle.position, vehicle.heading = pose[:2].copy(), pose[2]
