"""The two decorators under which numba compiles the twin."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from framework.core.files import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"fastmath": True, "error_model": "numpy"}
# numba notices a change only in an entry point's own file, so the cache is named after the whole suite.
_SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Let compiled code call a function. From Python it stays a plain function, which tests can step through.

    It cannot allocate, and so counts no references, for which threads would contend. So only another kernel
    may call one that returns an array: an entry point would release a reference that was never taken.
    """
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function at its first call, or load it from the user's cache. It runs without the GIL."""
    config: Any = numba.config
    users_folder, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() / "compiled" / _SOURCE_DIGEST)
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = users_folder
