"""Keeps the scenarios' maps in the user's cache folder.

Maps lie in files of a few dozen, which appear whole or not at all. Each has a lock, so any number of
processes can fill one folder, and a kill loses only the files in the making.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import numpy as np

from envs.metadrive import fast
from envs.metadrive.maps import MapSettings
from envs.metadrive.requirements import check_requirements
from envs.sim.scenario import DTYPES, Atlas, Scenario, atlas_of, join_atlases
from framework.core.errors import RunError
from framework.core.files import cache_folder, replacing

if TYPE_CHECKING:  # it imports torch, which a process that generates maps does not need
    from framework.collect.batched import OnProgress

Source = MapSettings | str  # or the name of a task of many agents, all of whose scenarios have one map

MAPS_PER_FILE = 25
_READER_VERSION = 4  # raise it when any change, such as to ramps or lines, gives a scenario other records
_POLL_SECONDS = 0.2
_GENERATOR_BYTES = 340e6  # as measured with benchmarks/memory/plan.py


def load_atlas(
    settings: Source,
    scenarios: Sequence[int],
    num_processes: int,
    on_progress: "OnProgress",
) -> Atlas:
    """Return the maps of the scenarios in their order, and generate any that are missing."""
    try:
        parts = _read_or_generate(settings, scenarios, cache_folder(), num_processes, on_progress)
    except (OSError, RunError):  # the cache may be full or read-only. Any other failure will come again.
        with tempfile.TemporaryDirectory() as folder:
            parts = _read_or_generate(settings, scenarios, Path(folder), num_processes, on_progress)
    numbers, places = np.unique(scenarios, return_inverse=True)
    for index, wanted in enumerate(np.split(numbers, np.flatnonzero(np.diff(numbers // MAPS_PER_FILE)) + 1)):
        if len(wanted) < MAPS_PER_FILE:
            parts[index] = atlas_of([parts[index].scenario(each) for each in wanted % MAPS_PER_FILE])
    atlas = join_atlases(parts)
    return atlas._replace(bounds=atlas.bounds[places])


def generating_bytes(settings: Source, scenarios: Sequence[int], num_processes: int) -> float:
    """Return the memory that `load_atlas` takes in other processes, which is none with a full cache."""
    paths = map_files(settings, scenarios)
    num_missing = len({*paths} - {*paths[0].parent.glob("*.npz")})
    return min(num_processes, num_missing) * _GENERATOR_BYTES


def map_files(settings: Source, scenarios: Sequence[int], cache: Path | None = None) -> list[Path]:
    """Return the files, in a folder that is named after all that shapes a map."""
    key = json.dumps(
        [settings, fast.VERSION, _READER_VERSION, MAPS_PER_FILE, [each.descr for each in DTYPES]]
    )
    folder = (cache or cache_folder()) / "metadrive-maps" / hashlib.sha256(key.encode()).hexdigest()[:16]
    firsts = np.unique(np.asarray(scenarios) // MAPS_PER_FILE) * MAPS_PER_FILE
    return [folder / f"{first:07d}.npz" for first in firsts.tolist()]


def _read_or_generate(
    settings: Source,
    scenarios: Sequence[int],
    cache: Path,
    num_processes: int,
    on_progress: "OnProgress",
) -> list[Atlas]:
    paths = map_files(settings, scenarios, cache)
    parts = {path: _read(path) for path in paths}
    if missing := [path for path, part in parts.items() if part is None]:
        _run_generators(settings, scenarios, cache, min(num_processes, len(missing)), on_progress)
        parts |= {path: _read(path) for path in missing}
    if not all(parts.values()):
        raise RunError(
            f"the maps in {paths[0].parent} were removed or damaged as they were written. Run again."
        )
    return [part for part in parts.values() if part]


def _read(path: Path) -> Atlas | None:
    """Return a file's maps, or None if it is missing. A damaged one fails its checksums, and is removed."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.suppress(ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
            arrays = np.load(io.BytesIO(content))
            return Atlas(Scenario(*(arrays[name] for name in Scenario._fields)), arrays["bounds"])
    path.unlink(missing_ok=True)
    return None


def _run_generators(
    settings: Source,
    scenarios: Sequence[int],
    cache: Path,
    num_processes: int,
    on_progress: "OnProgress",
) -> None:
    """Fill the cache from other processes, which keeps MetaDrive and its memory out of the trainer."""
    check_requirements()
    paths = map_files(settings, scenarios, cache)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    order = [settings, list(map(str, paths)), num_processes, os.getpid()]
    environ = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    # The pool has a program of its own, as one started from here would run the user's script again. It has
    # its own session too, so that Ctrl-C reaches the trainer alone.
    command = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+", errors="replace") as log:
        json.dump(order, given)
        given.seek(0)
        pool = subprocess.Popen(
            command, stdin=given, stdout=log, stderr=log, env=os.environ | environ, start_new_session=True
        )
        try:
            while pool.poll() is None:
                done = sum(path.exists() for path in paths)
                on_progress("generating maps", MAPS_PER_FILE * done, MAPS_PER_FILE * len(paths))
                time.sleep(_POLL_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pool.pid, signal.SIGKILL)
            pool.wait()
        if not all(path.exists() for path in paths):
            log.seek(0)
            raise RunError(
                f"generating maps for the twin failed. Those that are done are kept.\n{log.read().strip()}"
            )


def _write(settings: Source, path: Path) -> None:
    from envs.metadrive.selfplay.original import generate_task_map
    from envs.metadrive.twin.map_generator import generate_map

    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            if isinstance(settings, str):
                maps = [generate_task_map(settings)] * MAPS_PER_FILE
            else:
                maps = [generate_map(settings, int(path.stem) + each) for each in range(MAPS_PER_FILE)]
            atlas = atlas_of(maps)
            with replacing(path) as file:
                np.savez(file, bounds=atlas.bounds, **atlas.joined._asdict())


def _fill(settings: Source, paths: list[str], num_processes: int, trainer: int) -> None:
    missing = [path for path in map(Path, paths) if not path.exists()]
    random.shuffle(missing)  # so that several runs do not wait for the same files
    with ProcessPoolExecutor(num_processes) as pool:
        for _ in pool.map(functools.partial(_write, settings), missing):
            if os.getppid() != trainer:  # it has been killed
                os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _settings, *_rest = json.load(sys.stdin)
    _fill(_settings if isinstance(_settings, str) else MapSettings(*_settings), *_rest)
