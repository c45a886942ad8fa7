"""A twin of MetaDrive, compiled with numba, that steps thousands of environments in one call.

Points and vectors are complex numbers, x + iy, in metres and seconds. Angles turn left, and a lane's lateral
coordinate grows to the right, as in MetaDrive. docs/twin.md says what the twin follows, and how closely.
"""
