"""The two decorators under which numba compiles the twin."""

from pathlib import Path

from numba.extending import register_jitable

from envs.compiling import Function, cached_compiler

_OPTIONS = {"fastmath": True, "error_model": "numpy"}

# For what Python calls. It runs without the GIL.
entry_point = cached_compiler(Path(__file__).parents[1], nogil=True, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Let compiled code call a function. From Python it stays a plain function, which tests can step through.

    It cannot allocate, and so counts no references, for which threads would contend. So only another kernel
    may call one that returns an array: an entry point would release a reference that was never taken.
    """
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)
