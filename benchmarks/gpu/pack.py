"""Packs the maps and the small packages for the GPU check. It needs a network, and MetaDrive."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu import CONF, KIT, ROOT
from envs.metadrive.twin.map_cache import load_atlas, map_files
from envs.metadrive.twin.simulator import TwinSimulator
from framework.core.cli import run_command
from framework.core.errors import RunError, UserError
from framework.core.files import cache_folder, replacing
from framework.core.threads import num_cores
from framework.run.experiment import load_experiment

MAX_BYTES = 60 * 2**20  # of the checkout and the kit together
# What training imports and a machine for deep learning may lack. The others are too large to carry.
PACKAGES = (
    "cloudpickle", "farama-notifications", "filelock", "gin-config", "gymnasium", "joblib", "orjson",
    "pettingzoo", "platformdirs", "psutil", "zstandard",
)  # fmt: skip


def checkout_bytes() -> int:
    """Return the size of the files that git tracks or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = [ROOT / name for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")]
    return sum(path.stat().st_size for path in paths if path.is_file())


def check_size(checkout: int, kit: int) -> str:
    """Return a line on both sizes, which are in bytes. Raise `UserError` if they are too much together."""
    line = f"The checkout has {checkout / 2**20:.1f} MiB and the kit {kit / 2**20:.1f} MiB"
    if checkout + kit >= MAX_BYTES:
        raise UserError(
            f"{line}, and together they must stay under {MAX_BYTES / 2**20:.0f} MiB. Move large files out of "
            "the checkout, or list them in .gitignore."
        )
    return f"{line}, of {MAX_BYTES / 2**20:.0f} MiB."


def download_packages(folder: Path, python_version: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    command += ["--no-deps", "--no-compile", "--only-binary=:all:", f"--python-version={python_version}"]
    command += [f"--constraint={ROOT / 'constraints.txt'}", f"--target={folder}", *PACKAGES]
    if subprocess.run(command).returncode:
        raise RunError("pip could not fetch the packages. Its message is above.")


def generate_maps() -> list[Path]:
    """Return the cache's files that hold the conf's maps, after generating any that are missing."""
    twin = load_experiment(CONF, device=torch.device("cpu")).environments.simulator
    assert isinstance(twin, TwinSimulator)
    load_atlas(twin.map_settings, twin.scenarios, num_cores(), lambda *progress: None)
    return map_files(twin.map_settings, twin.scenarios)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.pack", description=__doc__)
    parser.add_argument("--python_version", default="3.12", help="the GPU machine's (default: %(default)s)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as packages:
        download_packages(Path(packages), args.python_version)
        print("Generating and compressing the maps, which takes some minutes.", flush=True)
        maps = generate_maps()
        with replacing(KIT) as file, tarfile.open(fileobj=file, mode="w:xz") as archive:
            archive.add(packages, "packages")
            for path in maps:
                archive.add(path, "cache" / path.relative_to(cache_folder().parent))
    print(check_size(checkout_bytes(), KIT.stat().st_size))
    print(f"Copy the checkout with {os.path.relpath(KIT)}, and there run: python -m benchmarks.gpu")


if __name__ == "__main__":
    run_command(main)
