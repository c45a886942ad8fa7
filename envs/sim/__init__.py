"""Our own driving simulator, compiled with numba. It steps thousands of worlds in one call.

Points and vectors are complex numbers, x + iy, in metres and seconds. Angles turn left, and a lane's lateral
coordinate grows to the right. docs/architecture.md describes its parts.
"""

from envs.sim.scene import Scene, array_term

__all__ = ["Scene", "array_term"]
