"""The twin of MetaDrive: `envs.sim` with MetaDrive's maps, traffic, rewards and lidar.

docs/twin.md says what it follows, and how closely.
"""
