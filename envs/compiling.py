"""Compiles a suite's hot loops with numba, and keeps the result in the user's cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

from framework.core.files import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_compiler(sources: Path, **options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function at its first call, or loads it from the cache.

    numba notices a change only in the function's own file, and not in those that it calls. So the cache is
    named after all Python files in the folder `sources`. The `options` are those of `numba.njit`.
    """
    text = b"".join(path.read_bytes() for path in sorted(sources.rglob("*.py")))
    digest = hashlib.sha256(text).hexdigest()[:16]

    def compile_lazily(function: Function) -> Function:
        config: Any = numba.config
        users_folder, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() / "compiled" / digest)
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            config.CACHE_DIR = users_folder

    return compile_lazily
