"""Times the real towns of selfplay_town.gin beside the roundabout, and then ten times the recordings.

All run on one thread, observe at every step of 0.1 s, and hold a light throttle. The recordings are made up.
"""

import argparse
import multiprocessing
import pickle
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.speed.selfplay import batched_steps_per_second, twin_steps_per_second
from envs import scenarios

TOWNS = [f"eclipse-sumo:tools/game/{it}.net.xml" for it in ("DRT/osm", "bs3d/bs", "A10KW/osm")]
NUM_CARS, NUM_POSES = 12, 91
NUM_STEPS = 2_500  # in which the scenes in memory are replaced once


def write_recording(file: Path, random: np.random.Generator) -> None:
    """Cars on three straight lanes, in ScenarioNet's format."""
    tracks, seconds = {}, 0.1 * np.arange(NUM_POSES)
    for number in range(NUM_CARS):
        along_m = 10 * number + random.uniform(9, 11) * seconds
        positions = np.c_[along_m, np.full(NUM_POSES, 3.5 * (number % 3))]
        tracks[number] = {"type": "VEHICLE", "state": {"position": positions, "heading": 0 * seconds}}
    lanes = {it: {"type": "LANE_FREEWAY", "polyline": [[0, 3.5 * it], [220, 3.5 * it]]} for it in range(3)}
    file.write_bytes(pickle.dumps({"metadata": {"sdc_id": 0}, "tracks": tracks, "map_features": lanes}))


def measure(source: Path) -> str:
    mock.patch("envs.scenarios.library.cache_folder", return_value=source.parent / "cache").start()
    times = [time.perf_counter()]
    for _ in range(2):
        env = scenarios.load(source=str(source), action_repeat=1)
        times.append(time.perf_counter())
    speed = batched_steps_per_second(env, NUM_STEPS)
    # getrusage would give the parent's peak, which a child inherits.
    peak_gb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
    read, opened = np.diff(times)
    return f"read in {read:.1f} s, opened in {opened:.2f} s, {speed:,.0f} steps a second, {peak_gb:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_scenes", type=int, default=300)
    num_scenes = parser.parse_args().num_scenes
    with tempfile.TemporaryDirectory() as folder:
        town = batched_steps_per_second(scenarios.load(source=TOWNS, action_repeat=1))
        roundabout = twin_steps_per_second("roundabout")
        print(f"agent steps a second: {town:,.0f} in town, and {roundabout:,.0f} in the roundabout")
        for count in num_scenes, 10 * num_scenes:
            (source := Path(folder, str(count))).mkdir()
            for number in range(count):
                write_recording(source / f"{number}.pkl", np.random.default_rng(number))
            # A process of its own, which has a peak of its own.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"{count:,} recordings: {pool.submit(measure, source).result()}")


if __name__ == "__main__":
    main()
