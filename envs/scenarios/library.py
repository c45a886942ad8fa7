"""A source's scenes: finds its files, and keeps each one's scenarios in the user's cache."""

import functools
import hashlib
import importlib.metadata
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import joblib
import numpy as np

from envs.scenarios.formats.contents import Unsuitable
from envs.scenarios.formats.reading import read_bytes, read_contents
from envs.scenarios.formats.scenarionet import MAPPING_FILE, SUMMARY_FILE
from envs.scenarios.formats.sumo import sumo_home
from envs.scenarios.formats.unpickling import unpickle
from envs.scenarios.scenes import build_scenes, file_key
from envs.sim.scenario import DTYPES, Scenario
from framework.core.console import progress_bar
from framework.core.errors import UserError
from framework.core.files import cache_folder, write_atomically
from framework.core.threads import num_cores

SETTING = "suite_scenarios.load.source"
_SUMO_PREFIX = "eclipse-sumo:"
_SUFFIXES = ".xml", ".osm", ".xodr", ".pkl", ".gz"
_FILES_PER_PROCESS = 50  # fewer do not pay for its start


class Entry(NamedTuple):
    """What is known of a scene without loading it."""

    file: Path
    district_m: float
    number: int  # within its file
    digest: str  # of its arrays
    file_key: str  # files with the same traffic, or the same map, have the same one
    place: str
    num_tracks: int  # none on a bare map
    lanes_m: float
    num_bytes: int

    @property
    def name(self) -> str:
        return self.file.name + ("" if self.num_tracks else f", district {self.number}")


def find_scenes(sources: Sequence[str], district_m: float) -> tuple[list[Entry], list[str]]:
    """Return the scenes in the order of their files, each once, and why any files were skipped."""
    files = list(dict.fromkeys(file for source in sources for file in _files(source)))
    indices = {file: _read_index(file, district_m) for file in files}
    if missing := [file for file, index in indices.items() if index is None]:
        indices |= _convert_all(missing, district_m)
    entries, skipped = dict[str, Entry](), []
    for file, index in indices.items():
        if isinstance(index, str):
            skipped.append(f"{file} {index}")
        for fields in index if isinstance(index, list) else ():
            entry = Entry(file, district_m, *fields)
            entries.setdefault(entry.digest, entry)
    if not entries:
        others = f" None of the {len(skipped) - 1:,} other files can be used either." if skipped[1:] else ""
        raise UserError(skipped[0] + others, SETTING)
    return list(entries.values()), skipped


def load_scenario(entry: Entry) -> Scenario:
    path = _cache_path(entry.file, entry.district_m).with_name(f"{entry.digest}.npz")
    try:
        return _read_scenario(path)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # the cache was cleared or damaged
        _convert_all([entry.file], entry.district_m, is_forced=True)
    if not path.exists():
        raise UserError(f"{entry.file} has changed or gone since the start. Run the command again.", SETTING)
    return _read_scenario(path)


def _read_scenario(path: Path) -> Scenario:
    with np.load(path) as arrays:
        return Scenario(*(arrays[name].view(it) for name, it in zip(Scenario._fields, DTYPES, strict=True)))


def _files(source: str) -> list[Path]:
    is_sumos = source.startswith(_SUMO_PREFIX)
    path = sumo_home() / source.removeprefix(_SUMO_PREFIX) if is_sumos else Path(source).expanduser()
    if not source or not (path.is_file() or path.is_dir()):
        raise UserError(
            f"there is no file or folder '{path.absolute()}'. Give one with maps or scenes.", SETTING
        )
    if path.is_file() and path.name not in (SUMMARY_FILE, MAPPING_FILE):
        return [path.resolve()]
    folder = path if path.is_dir() else path.parent
    found = sorted(each for each in _files_below(folder, set()) if each.suffix.lower() in _SUFFIXES)
    files = [each for each in found if each.name not in (SUMMARY_FILE, MAPPING_FILE)]
    names = {each.name for each in files}
    for mapping in (each for each in found if each.name == MAPPING_FILE):
        files += [each for each in _mapped_files(mapping) if each.name not in names]
    if not files:
        raise UserError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}. Give another.", SETTING)
    return [each.resolve() for each in files]


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follow links, as datasets are often joined by them, and leave out what is hidden."""
    seen.add(folder.resolve())
    for each in folder.glob("[!.]*"):
        if not each.is_dir():
            yield each
        elif each.resolve() not in seen:
            yield from _files_below(each, seen)


def _mapped_files(mapping: Path) -> list[Path]:
    """A merged or filtered dataset of ScenarioNet holds only this, which says where its scenes lie."""
    try:
        return [mapping.parent / folder / name for name, folder in unpickle(read_bytes(mapping)).items()]
    except Exception:  # it is then named among the skipped files
        return [mapping]


@functools.cache
def _cache_name() -> str:
    """Any change to the code that builds a scenario makes a new cache."""
    here = Path(__file__).parent
    sources = [
        *sorted(here.glob("formats/*.py")),
        *(here / f"{it}.py" for it in ("routes", "scenery", "scenes")),
    ]
    sources += [Path(__file__), here.parent / "sim/building.py", here.parent / "sim/scenario.py"]
    versions = [importlib.metadata.version(each).encode() for each in ("shapely", "sumolib")]
    return _hash(*map(Path.read_bytes, sources), *versions)


def _cache_path(file: Path, district_m: float) -> Path:
    status = file.stat() if file.exists() else None
    key = repr((str(file), status and (status.st_size, status.st_mtime_ns), float(district_m)))
    return cache_folder() / "scenarios" / _cache_name() / f"{_hash(key.encode())}.json"


def _read_index(file: Path, district_m: float) -> Any:
    """Return the fields of a file's entries, or why it cannot be used, or None if it is not in the cache."""
    try:
        return json.loads(_cache_path(file, district_m).read_bytes())
    except (OSError, ValueError):
        return None


def _convert_all(files: Sequence[Path], district_m: float, is_forced: bool = False) -> dict[Path, Any]:
    folder, indices = _cache_path(files[0], district_m).parent, {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock").acquire()
    except OSError as error:
        raise UserError(
            f"cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder of yours."
        ) from None
    with lock, progress_bar("Reading scenarios", len(files)) as advance:
        if not is_forced:  # another process may have done them meanwhile
            indices = {file: index for file in files if (index := _read_index(file, district_m)) is not None}
        missing = [each for each in files if each not in indices]
        num_processes = min(num_cores(), len(missing) // _FILES_PER_PROCESS + 1)
        # By default the workers would linger for five minutes, and each holds 0.3 GB.
        pool = joblib.Parallel(num_processes, return_as="generator", idle_worker_timeout=1)
        for file, (index, arrays) in zip(
            missing, pool(joblib.delayed(_convert)(it, district_m) for it in missing), strict=True
        ):
            for digest, content in arrays.items():
                write_atomically(folder / f"{digest}.npz", content)
            if arrays:  # a failure is tried again, as its cause may lie outside the file
                write_atomically(_cache_path(file, district_m), json.dumps(index).encode())
            indices[file] = index
            advance()
    return indices


def _convert(file: Path, district_m: float) -> tuple[Any, dict[str, bytes]]:
    """Return a file's index, and the arrays of its scenes by their digests."""
    try:
        with np.errstate(all="raise", under="ignore"):
            scenes = build_scenes(contents := read_contents(file), district_m)
    except Unsuitable as error:
        return str(error), {}
    except UserError as error:
        return f"cannot be read: {error.message}", {}
    except Exception as error:  # a damaged file can raise any
        if isinstance(error, OSError) and error.strerror:
            return f"cannot be read: {error.strerror}. Check the path and its permissions.", {}
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        return f"is damaged: {cause.rstrip('.')}. Fetch or export it again.", {}
    index, arrays, key = [], {}, file_key(contents)
    for number, (scenario, place, lanes_m) in enumerate(scenes):
        digest = _digest(scenario)
        file_like, as_bytes = (
            io.BytesIO(),
            {name: it.view(np.uint8) for name, it in scenario._asdict().items()},
        )
        np.savez(file_like, **as_bytes)
        arrays[digest] = file_like.getvalue()
        index.append([number, digest, key, place, len(scenario.tracks), lanes_m, len(arrays[digest])])
    return index, arrays


def _digest(scenario: Scenario) -> str:
    """Field by field, as records have padding."""
    fields = (it[name] if name else it for it in scenario for name in it.dtype.names or [""])
    return _hash(*(each.tobytes() for each in fields))


def _hash(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:15]
