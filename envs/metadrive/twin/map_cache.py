"""Keeps the maps of the training scenarios in the user's cache folder.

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
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import numpy as np

from envs.metadrive import fast
from envs.metadrive.maps import MapSettings
from envs.metadrive.requirements import check_requirements
from envs.metadrive.twin import records
from envs.metadrive.twin.map_reader import join_atlases, join_maps
from envs.metadrive.twin.records import Atlas, RoadMap
from framework.core.errors import RunError
from framework.core.files import cache_folder, replacing

if TYPE_CHECKING:  # it imports torch, which a process that generates maps does not need
    from framework.collect.batched import OnProgress

MAPS_PER_FILE = 25
_READER_VERSION = 1  # raise it when any change, such as to ramps or lines, gives a scenario other records
_POLL_SECONDS = 0.2
_GENERATOR_BYTES = 340e6  # as measured with benchmarks/memory/plan.py


def load_atlas(
    settings: MapSettings,
    scenarios: range,
    num_processes: int,
    on_progress: "OnProgress",
) -> Atlas:
    """Return the maps of consecutive scenarios, and generate any that are missing."""
    try:
        parts = _read_or_generate(settings, scenarios, cache_folder(), num_processes, on_progress)
    except (OSError, RunError):  # the cache may be full or read-only. Any other failure will come again.
        with tempfile.TemporaryDirectory() as folder:
            parts = _read_or_generate(settings, scenarios, Path(folder), num_processes, on_progress)
    atlas = join_atlases(parts)
    return atlas._replace(offsets=atlas.offsets[scenarios.start % MAPS_PER_FILE :][: len(scenarios) + 1])


def generating_bytes(settings: MapSettings, scenarios: range, num_processes: int) -> float:
    """Return the memory that `load_atlas` takes in other processes, which is none with a full cache."""
    paths = map_files(settings, scenarios)
    num_missing = len({*paths} - {*paths[0].parent.glob("*.npz")})
    return min(num_processes, num_missing) * _GENERATOR_BYTES


def map_files(settings: MapSettings, scenarios: range, cache: Path | None = None) -> list[Path]:
    """Return the files, in a folder that is named after all that shapes a map."""
    dtypes = [
        each.descr
        for each in (records.LANE, records.ROAD, records.LEG, records.LINE, records.SLOT, records.BLOCK)
    ]
    key = json.dumps([settings, fast.VERSION, _READER_VERSION, MAPS_PER_FILE, dtypes])
    folder = (cache or cache_folder()) / "metadrive-maps" / hashlib.sha256(key.encode()).hexdigest()[:16]
    firsts = range(scenarios.start - scenarios.start % MAPS_PER_FILE, scenarios.stop, MAPS_PER_FILE)
    return [folder / f"{first:07d}.npz" for first in firsts]


def _read_or_generate(
    settings: MapSettings, scenarios: range, cache: Path, num_processes: int, on_progress: "OnProgress"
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
            return Atlas(RoadMap(*(arrays[name] for name in RoadMap._fields)), arrays["offsets"])
    path.unlink(missing_ok=True)
    return None


def _run_generators(
    settings: MapSettings,
    scenarios: range,
    cache: Path,
    num_processes: int,
    on_progress: "OnProgress",
) -> None:
    """Fill the cache from other processes, which keeps MetaDrive and its memory out of the trainer."""
    check_requirements()
    paths = map_files(settings, scenarios, cache)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    order = json.dumps([settings, scenarios.start, scenarios.stop, str(cache), num_processes, os.getpid()])
    environ = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    # The pool has a program of its own, as one started from here would run the user's script again. It has
    # its own session too, so that Ctrl-C reaches the trainer alone.
    command = [sys.executable, "-P", "-m", __name__, order]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pool = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | environ, start_new_session=True
        )
        try:
            while pool.poll() is None:
                done = MAPS_PER_FILE * sum(path.exists() for path in paths)
                on_progress("generating maps", min(done, len(scenarios)), len(scenarios))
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


def _write(settings: MapSettings, path: Path) -> None:
    from envs.metadrive.twin.map_generator import generate_map

    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            scenarios = range(int(path.stem), int(path.stem) + MAPS_PER_FILE)
            atlas = join_maps([generate_map(settings, scenario) for scenario in scenarios])
            with replacing(path) as file:
                np.savez(file, offsets=atlas.offsets, **atlas.joined._asdict())


def _fill(settings: MapSettings, scenarios: range, cache: Path, num_processes: int, trainer: int) -> None:
    missing = [path for path in map_files(settings, scenarios, cache) if not path.exists()]
    random.shuffle(missing)  # so that several runs do not wait for the same files
    with ProcessPoolExecutor(num_processes) as pool:
        for _ in pool.map(functools.partial(_write, settings), missing):
            if os.getppid() != trainer:  # it has been killed
                os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _settings, _start, _stop, _cache, *_rest = json.loads(sys.argv[1])
    _fill(MapSettings(*_settings), range(_start, _stop), Path(_cache), *_rest)
