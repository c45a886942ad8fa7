"""The steps of an episode, without the engine's managers for replay, recording and drawing."""

from typing import Any

import numpy as np

from envs.metadrive.fast.lanes import LaneLines, speed_up

_STEPS_BETWEEN_TASKS = 20


class Stepper:
    """Steps the physics, the ego and the traffic of one episode. Build a new one after each reset."""

    def __init__(self, engine: Any, ego: Any) -> None:
        self._engine, self._ego = engine, ego
        for lane in engine.current_map.road_network.get_all_lanes():
            speed_up(lane)
        self._lines = LaneLines(engine.current_map.blocks, engine.physics_world.static_world)

    def step(self, controls: Any) -> None:
        engine, ego, traffic = self._engine, self._ego, self._engine.traffic_manager
        engine.episode_step += 1
        ego.before_step(controls)
        traffic.before_step()

        # In one call, Panda3D copies the bodies' places once and not after each part. The product is taken in
        # Bullet's precision, or a remainder would be carried from step to step and into the next episode.
        config = engine.global_config
        num_parts, part_seconds = config["decision_repeat"], np.float32(config["physics_world_step_size"])
        engine.physics_world.dynamic_world.doPhysics(
            part_seconds * np.float32(num_parts), num_parts, part_seconds
        )
        if engine.episode_step % _STEPS_BETWEEN_TASKS == 0:
            engine.task_manager.step()  # which frees Panda3D's cached transforms

        self._lines.build_near(ego.origin.getX(), ego.origin.getY())
        ego.after_step()
        traffic.after_step()
