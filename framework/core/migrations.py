"""Brings what earlier releases stored up to today's format, as it is read.

No other module knows an earlier format. These tables describe files that exist, so they only ever grow.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from framework.core.errors import UserError
from framework.core.files import DamagedFileError
from framework.core.run_files import CONFIG_FILE, METRICS_FILE, RUN_FILE

FORMAT_VERSION = 2
CONF_HEADER = f"# A run's settings, defaults included, in format {FORMAT_VERSION}.\n"

# The first default of each setting whose default has changed. A run's `learning_settings` leave out this
# value, and not today's default, so that a conf keeps its hash and finds its folder.
FIRST_DEFAULTS = {"suite_metadrive.load.mend_ramps": "False", "suite_metadrive.adopt.mend_ramps": "False"}

# What a conf of format 1 meant where it lacks a setting, by the configurable that shows that it applies.
_UNSAID = {
    "TrainerConfig": ("create_data_transformer.join_image_stacks", False),
    "suite_metadrive.load": ("suite_metadrive.load.mend_ramps", False),
    "suite_metadrive.load_subclass": ("suite_metadrive.load_subclass.image_layout", "CHW"),
}
# The framework registers its own configurables, so an import of one of its modules can go, moved or not.
_IMPORTS = {r"framework\.\S+": "framework", r"envs\.envpool\.batch": "envs.envpool"}
# The settings of format 1 that decide what a return is worth.
_SCORED = re.compile(
    r"(\w+/)*(suite_gym\.load\.(max_episode_steps|env_kwargs)|suite_envpool\.load\.options|task_mix\.weights"
    r"|suite_highway\.load\.(config|reward_terms|policy_frequency)|suite_metadrive\.load_subclass\.config"
    r"|suite_metadrive\.load\.(map|mend_ramps|random_lane_num|traffic_density|horizon|config|\w+_reward"
    r"|\w+_penalty|extra_reward_terms)|(VehicleCrash|BrokenLine|HarshBraking|\w+Jerk)Cost\.\w+)"
)
_MAX_PLAIN_FLOAT_BYTES = 16_383  # format 1 may have compressed a frame of floats up to this size


def migrate_file(content: Any, path: Path, remedy: str) -> dict[str, Any]:
    """Return the content of a run.json, a policy or a checkpoint. It keeps its 'format_version'."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise DamagedFileError(f"{path} is damaged, or is not phasedrive's. {remedy}")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade phasedrive."
        )
    if content["format_version"] == 1:
        try:
            if "learning_settings" in content:
                settings = {
                    key: _without_idle_lane(each) for key, each in content["learning_settings"].items()
                }
                content |= {"learning_settings": settings, "reward_settings": _reward_settings(settings)}
            elif "gin" in content:
                content["gin"] = _conf(content["gin"] + _imports_for_constants(content["gin"], path))
            else:
                _checkpoint(content)
        except (LookupError, TypeError, ValueError, AttributeError, zstandard.ZstdError):
            raise DamagedFileError(f"{path} is damaged. {remedy}") from None
    return content


def migrate_conf_file(text: str, path: Path) -> str:
    """Return the text of a conf. Only a run's own config.gin is ever changed."""
    is_stored = path.name == CONFIG_FILE and path.with_name(RUN_FILE).is_file()
    if not is_stored or "# A run's settings" in text:
        return text
    if not re.search(r"suite_(metadrive|highway)\.load", text) and _has_metadrives_metrics(
        path.with_name(METRICS_FILE)
    ):
        text += "\nimport envs.metadrive\nsuite_metadrive.adopt.mend_ramps = False\n"
    return _conf(text)


def task_of_dataset(metadata: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the task that a Minari dataset of ours records. Format 1 names the environment alone."""
    if "phasedrive_task" in metadata:
        return metadata["phasedrive_task"]
    if found := re.fullmatch(r"(\S+), driven by .+\.", str(metadata.get("description"))):
        return {"configurables": [], "settings": {"create_environment.env_name": repr(found[1])}}
    return None


def may_have_faults(record: Mapping[str, Any]) -> bool:
    """Return whether the run of a run.json was trained before `framework.core.faults` refused any."""
    return record.get("format_version") == 1


def _conf(text: str) -> str:
    """Lines keep their numbers, which messages give."""
    text = "\n".join(map(_without_idle_lane, text.split("\n")))
    for old, new in _IMPORTS.items():
        text = re.sub(rf"(?m)^import {old}$", f"import {new}", text)
    for owner, (key, value) in _UNSAID.items():
        if f"\n{owner}." in text and key not in text:
            text += f"\n{key} = {value!r}\n"
    return text


def _has_metadrives_metrics(path: Path) -> bool:
    """Nothing else in format 1 shows that a user's own loader gave a `MetaDriveEnv`."""
    return path.is_file() and bool(re.search(rb'"mean_route_completion".*"mean_jerk"', path.read_bytes()))


def _without_idle_lane(line: str) -> str:
    """MetaDrive's 'spawn_lane_index' had an effect in one form alone."""
    if "'agent_configs'" in line and "'random_spawn_lane_index': False" in line:
        return line
    lane = r"'spawn_lane_index': [(\[][^)\]]*[)\]]"
    return re.sub(f", {lane}|{lane}(, )?", "", line)


def _imports_for_constants(text: str, policy_file: Path) -> str:
    """The first policies lack the imports that define their gin constants. The run's conf has them."""
    conf = policy_file.with_name(CONFIG_FILE)
    if conf.is_file() and {*re.findall(r"%([\w./]+)", text)} - {*re.findall(r"(?m)^(\S+) =", text)}:
        return "\n".join(["", *re.findall(r"(?m)^import \S+", conf.read_text("utf-8-sig", "replace"))])
    return ""


def _reward_settings(settings: Mapping[str, str]) -> dict[str, dict[str, str]]:
    marked = {key: each for key, each in settings.items() if _SCORED.fullmatch(key)}
    terms = re.findall(r"@(?:\w+/)*([\w.]+)", " ".join(marked.values()))
    owners = {key: key.rpartition(".")[0].rpartition("/")[2] for key in settings}
    scored = marked | {key: each for key, each in settings.items() if owners[key] in terms}
    twin = {key: each for key, each in settings.items() if owners[key] == "MetaDriveTwin"}
    return {"scored": scored, "training": scored | twin}


def _checkpoint(content: dict[str, Any]) -> None:
    import torch  # which reports and commands can do without

    if "vitals" in (monitor := content.get("monitor") or {}):
        monitor["diagnostics"] = monitor.pop("vitals")
    for part in list(_dicts_in(content)):
        if any(each.keys() >= {"worlds", "cars", "sums"} for each in _dicts_in(part.get("in_flight"))):
            part["in_flight"] = (
                None  # the twin had other records and maps, so its episodes count as truncated
            )
        elif part.keys() >= {"integral", "last_error", "running"}:  # its cost's unit was at least 1
            part["peaks"] = {"step_cost": 1.0, "reward_deviation": 0.0, "cost_deviation": 0.0}
        elif part.keys() >= {"packed", "lengths", "planes", "shape", "dtype"} and _is_plain_now(part):
            part["rows"] = torch.from_numpy(_decompressed_rows(part))


def _dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _dicts_in(each)


def _is_plain_now(column: Mapping[str, Any]) -> bool:
    shape, dtype = column["shape"], np.dtype(column["dtype"])
    return dtype.kind == "f" and len(shape) < 3 and np.prod(shape) * dtype.itemsize <= _MAX_PLAIN_FLOAT_BYTES


def _decompressed_rows(column: dict[str, Any]) -> np.ndarray:
    planes = np.split(column.pop("packed").numpy(), column.pop("lengths").numpy().cumsum()[:-1])
    content = bytearray().join(
        zstandard.decompress(planes[each]) for each in column.pop("planes").numpy().flat
    )
    return np.frombuffer(content, column["dtype"]).reshape(-1, *column["shape"])
