"""Write training episodes of a run's policy, or of a simulator's own driver, as a Minari dataset."""

import argparse

from framework.core.cli import add_episode_flags, add_policy_choice, path, run_command
from framework.core.imports import allowing_imports
from framework.run.signals import StopSignals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.record", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--root_dir", type=path, help="a run folder, for its environment and its policy")
    source.add_argument("--conf", type=path, help="a gin file, for its environment")
    parser.add_argument("--driver", help="one of the simulator's own, such as IDM, in place of a policy")
    parser.add_argument("--output", required=True, type=path, help="the dataset's folder, which must be new")
    add_policy_choice(parser)
    add_episode_flags(parser, num_episodes=100)
    args = parser.parse_args()

    from framework.evaluation.request import Evaluation
    from framework.run.recording import record

    with StopSignals(), allowing_imports(args.allow_imports):
        print(*record(Evaluation.from_flags(args), args.conf, args.driver, args.output), sep="\n")


if __name__ == "__main__":
    run_command(main)
