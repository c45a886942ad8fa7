"""A user's own MetaDrive task: one lane, one on-ramp, and a reward of 2 a step."""

import gin
from metadrive import MetaDriveEnv


class OnRampEnv(MetaDriveEnv):
    def __init__(self, config=None):
        ramp = {"lane_num": 1, "type": "block_sequence", "config": "r"}
        super().__init__(
            {"map_config": ramp, "start_seed": 7, "num_scenarios": 3, "horizon": 6, **(config or {})}
        )

    def reward_function(self, vehicle_id):
        return 2.0, {}


@gin.register
def load_on_ramp(env_name):
    return OnRampEnv()


@gin.register
def load_plain(env_name):
    return MetaDriveEnv({"log_level": 50})
