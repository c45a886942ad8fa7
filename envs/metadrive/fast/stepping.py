"""One step of the engine, without its managers for replay, recording and drawing."""

from typing import Any

import numpy as np

_STEPS_BETWEEN_TASKS = 20


def step_engine(engine: Any, ego: Any, controls: Any) -> None:
    engine.episode_step += 1
    ego.before_step(controls)
    traffic = engine.traffic_manager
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

    ego.after_step()
    traffic.after_step()
