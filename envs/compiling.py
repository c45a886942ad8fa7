"""Compiles a suite's hot loops with numba, and keeps the result in the user's cache."""

import contextlib
import functools
import hashlib
import pickle
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numba
from numba.core import caching, serialize

from framework.core.files import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_compiler(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function at its first call, or loads it from the cache.

    The `options` are those of `numba.njit`.
    """

    def compile_lazily(function: Function) -> Function:
        compiled: Any = numba.njit(**options)(function)
        config: Any = numba.config
        folder = (
            cache_folder() / "compiled" / _digest(Path(function.__code__.co_filename), config.BOUNDSCHECK)
        )
        users_folder, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        with contextlib.suppress(RuntimeError):  # the folder cannot be written, so each process compiles
            compiled._cache = _Cache(function)  # where `cache=True` would put numba's own
            compiled.compile = functools.partial(
                _in_turn, compiled.compile, folder / f"{function.__name__}.lock"
            )
        config.CACHE_DIR = users_folder
        return compiled

    return compile_lazily


def _digest(source: Path, *settings: Any) -> str:
    """Name a cache after a file and all of `envs` that it imports. numba itself watches only the file."""
    paths = [source]
    for path in paths:
        paths += [each for each in _imported_files(path) if each not in paths]
    return hashlib.sha256(b"".join([*map(Path.read_bytes, paths), repr(settings).encode()])).hexdigest()[:16]


@functools.cache
def _imported_files(path: Path) -> list[Path]:
    """Return the files that lines of the form 'from envs.module import' name."""
    modules = dict.fromkeys(re.findall(r"(?m)^from envs\.([\w.]+) import", path.read_text("utf-8")))
    return [Path(__file__).parent / f"{module.replace('.', '/')}.py" for module in modules]


def _in_turn(compile: Callable[[Any], Any], lock_file: Path, signature: Any) -> Any:
    """Let one process compile while the others wait for the cache, as dozens of workers start together."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(filelock.FileLock(lock_file))
        return compile(signature)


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
