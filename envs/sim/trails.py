"""Where the agents were at earlier steps."""

from envs.sim.compiling import kernel
from envs.sim.scenario import Records


@kernel
def note_poses(agents: Records, poses: Records) -> None:
    """Copy the agents' poses, and mark the other slots as absent."""
    for slot in range(len(agents)):
        agent, pose = agents[slot], poses[slot]
        pose.position, pose.direction, pose.speed = agent.position, agent.direction, agent.speed
        pose.half_length, pose.half_width = agent.half_length * agent.is_present, agent.half_width
    for pose in poses[len(agents) :]:
        pose.half_length = 0.0
