"""The decorators under which numba compiles the simulator."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from envs.compiling import Function, cached_compiler

_OPTIONS = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# numba takes a plain number for a double, and that halves the speed of a vectorised loop.
float32: Any = np.float32

# For what Python calls. It runs without the GIL.
entry_point = cached_compiler(nogil=True, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Let compiled code call a function. From Python it stays a plain function, which tests can step through.

    It cannot allocate, and so counts no references, for which threads would contend. So only another kernel
    may call one that returns an array: an entry point would release a reference that was never taken.
    """
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


def inlined_kernel(function: Function) -> Function:
    """For a kernel that returns records or slices, which numba can refer to only within one function."""
    return register_jitable(_nrt=True, inline="always", **_OPTIONS)(function)
