"""Compiles a suite's hot loops with numba, and keeps the result in the user's cache."""

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize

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
        compiled: Any = numba.njit(**options)(function)
        config: Any = numba.config
        users_folder, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() / "compiled" / digest)
        with contextlib.suppress(RuntimeError):  # the folder cannot be written, so each process compiles
            compiled._cache = _Cache(function)  # where `cache=True` would put numba's own
        config.CACHE_DIR = users_folder
        return compiled

    return compile_lazily


class _CheckedFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Holds machine code under zlib's checksum, as damaged code would crash the process."""

    # numba's next choice is __pycache__, which has no digest in its name, and so can hold outdated code.
    _locator_classes = (caching.UserProvidedCacheLocator,)

    def reduce(self, result: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(result)), 1)

    def rebuild(self, context: Any, payload: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(payload)))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache whose failures cost only time."""

    _impl_class = _CheckedFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise any
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)
