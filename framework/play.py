"""Watch a run's policy on test episodes, in real time: in a window, or as a video."""

import argparse

from framework.core.cli import (
    add_episode_flags,
    add_fast_flag,
    add_policy_flags,
    only_output,
    path,
    run_command,
)
from framework.core.imports import allowing_imports
from framework.run.signals import StopSignals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.play", description=__doc__)
    add_policy_flags(parser)
    add_episode_flags(parser, num_episodes=1)
    add_fast_flag(parser)
    parser.add_argument("--record_file", type=path, help="an .mp4 or .gif to write (default: open a window)")
    args = parser.parse_args()

    from framework.evaluation.request import Evaluation
    from framework.run.saved_run import play_run

    with only_output() as output, StopSignals(), allowing_imports(args.allow_imports):
        print(*play_run(Evaluation.from_flags(args), args.record_file), sep="\n", file=output)


if __name__ == "__main__":
    run_command(main)
