"""Our bird's-eye drawing beside MetaDrive's own, on the same scenes in one simulator."""

import argparse
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from metadrive.obs.top_down_obs_multi_channel import TopDownMultiChannel
from metadrive.policy.idm_policy import IDMPolicy

from envs.metadrive.maps import MapSettings
from envs.metadrive.mirror import Mirror
from envs.metadrive.rewards import DrivingState
from envs.metadrive.simulator import Simulator
from envs.sim.observations import BirdEyeObservation, observe_row


@dataclass(frozen=True)
class Scene:
    step: int
    heading: float
    ours: np.ndarray  # both are uint8, channels first
    stock: np.ndarray
    our_seconds: float
    stock_seconds: float

    @property
    def stock_upright(self) -> np.ndarray:
        """MetaDrive's picture, heading up. In 0.4.3 its car points at twice its heading."""
        turn = cv2.getRotationMatrix2D((41.5, 41.5), -2 * math.degrees(self.heading), 1)
        return np.stack([cv2.warpAffine(channel, turn, (84, 84)) for channel in self.stock])


def draw_scenes(scenarios: range, steps: int) -> Iterator[Scene]:
    """Yield both pictures of each step as IDM drives in dense traffic. Step 0 also draws the map."""
    config = {"map": 4, "traffic_density": 0.25, "random_lane_num": True, "agent_policy": IDMPolicy}
    simulator, ours, stock = Simulator(config, False, MapSettings([4])), BirdEyeObservation(), None
    try:
        for scenario in scenarios:
            simulator.reset(seed=scenario)
            # The settings of MetaDrive's TopDownMetaDrive.
            stock = stock or TopDownMultiChannel(
                simulator.config["vehicle_config"],
                False,
                True,
                frame_stack=3,
                resolution=(84, 84),
                max_distance=30,
            )
            for step in range(steps):
                start = time.perf_counter()
                if step == 0:
                    mirror = Mirror(simulator, DrivingState(simulator.agent), ours.trail_steps)
                else:
                    mirror.advance()
                our_picture = observe_row(ours, mirror.state, 0)["bev"]
                middle = time.perf_counter()
                if step == 0:
                    stock.reset(simulator, simulator.agent)
                stock_picture = stock.observe(simulator.agent)
                end = time.perf_counter()
                as_bytes = np.rint(stock_picture * 255).astype(np.uint8).transpose(2, 0, 1)
                yield Scene(
                    step, simulator.agent.heading_theta, our_picture, as_bytes, middle - start, end - middle
                )
                if simulator.step([0, 0])[2]:
                    break
    finally:
        simulator.close()


def contact_sheet(scenes: list[Scene]) -> np.ndarray:
    """Tile the scenes in three rows: ours, stock turned upright, and stock.

    Grey is road, red is traffic and green is past positions.
    """

    def tile(picture: np.ndarray) -> np.ndarray:
        colour = np.maximum(picture[0, ..., None], np.dstack([0 * picture[2], picture[1], picture[2]]) * 1.4)
        large = colour.clip(0, 255).astype(np.uint8).repeat(3, axis=0).repeat(3, axis=1)
        return np.pad(large, ((2, 2), (2, 2), (0, 0)), constant_values=255)

    columns = [(scene.ours, scene.stock_upright, scene.stock) for scene in scenes]
    return np.hstack([np.vstack([tile(picture) for picture in column]) for column in columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="save both pictures of some scenes to this PNG file")
    args = parser.parse_args()

    cv2.setNumThreads(1)  # as in a worker
    list(draw_scenes(range(1), steps=1))  # compiles
    scenes = list(draw_scenes(range(10), steps=300))
    groups = {
        "a step": [s for s in scenes if s.step],
        "a reset": [s for s in scenes if not s.step],
        "all": scenes,
    }
    for name, group in groups.items():
        ours_ms = 1e3 * statistics.fmean(scene.our_seconds for scene in group)
        stock_ms = 1e3 * statistics.fmean(scene.stock_seconds for scene in group)
        print(
            f"{name:<8} {len(group):>5} frames: ours {ours_ms:.3f} ms, stock {stock_ms:.2f} ms, "
            f"{stock_ms / ours_ms:.1f}×"
        )
    if args.picture:
        cv2.imwrite(str(args.picture), contact_sheet([scene for scene in scenes if scene.step == 180][:6]))


if __name__ == "__main__":
    main()
