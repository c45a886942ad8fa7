"""Kills a short run of ppg_metadrive_taught.gin in each stage and between them, and compares its weights."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import torch

from benchmarks.reliability.training_process import wait_until

SHORT = [
    "create_environment.num_parallel_environments = 32",
    "suite_metadrive.load.num_scenarios = 25",
    "suite_metadrive.load.horizon = 100",
    "TrainerConfig.unroll_length = 16",
    "TrainerConfig.num_updates_per_train_iter = 2",
    "TrainerConfig.num_iterations = 12",
    "TrainerConfig.num_checkpoints = 4",
]
HOUR = [*SHORT, f"TrainerConfig.initial_policy_bindings = {SHORT}", "Warmup.value_env_steps = 1024"]
TEACHER = [*HOUR, f"TrainerConfig.initial_policy_bindings = {HOUR}"]
TAUGHT = [*SHORT, f"TrainerConfig.teacher_bindings = {TEACHER}"]
SETTINGS = [
    *TAUGHT,
    f"TrainerConfig.initial_policy_bindings = {TAUGHT}",
    "Warmup.value_env_steps = 1024",
    "PPGAuxOptions.interval = 4",
]
STAGES = ("teacher/initial/initial", "teacher/initial", "teacher", "initial", ".")
# Each kill comes as soon as this file exists.
KILLS = {
    "in the teacher's first stage": "teacher/initial/initial/checkpoints/milestone-000003.pt",
    "in its second": "teacher/initial/checkpoints/milestone-000003.pt",
    "in the teacher's fine-tuning": "teacher/checkpoints/milestone-000003.pt",
    "as the teacher saves its end": "teacher/checkpoints/milestone-000012.pt",
    "between the teacher and the student": "initial",
    "in the student": "initial/checkpoints/milestone-000006.pt",
    "between the student and PPG": "teacher.pt",
    "in PPG": "checkpoints/milestone-000009.pt",
}


def start(root_dir: Path) -> psutil.Popen:
    flags = ["--conf=confs/ppg_metadrive_taught.gin", f"--root_dir={root_dir}"]
    settings = [f"--gin_param={each}" for each in SETTINGS]
    return psutil.Popen(
        [sys.executable, "-m", "framework.train", *flags, *settings], stdout=subprocess.DEVNULL
    )


def weights(folder: Path) -> list[bytes]:
    return [each.numpy().tobytes() for each in torch.load(folder / "policy.pt")["state_dict"].values()]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        unbroken, killed = Path(folder, "unbroken"), Path(folder, "killed")
        assert start(unbroken).wait() == 0
        for moment, path in KILLS.items():
            wait_until(trainer := start(killed), (killed / path).exists)
            trainer.kill()
            assert trainer.wait() == -signal.SIGKILL, f"the run ended before it was killed {moment}"
            print(f"killed {moment}", flush=True)
        assert start(killed).wait() == 0
        equal = [stage for stage in STAGES if weights(killed / stage) == weights(unbroken / stage)]
    print(f"{len(equal)} of {len(STAGES)} stages end with the weights of an unbroken run")
    sys.exit(len(equal) < len(STAGES))


if __name__ == "__main__":
    main()
