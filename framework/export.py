"""Write a run's greedy policy as one ONNX file, from raw observations to the environment's actions."""

import argparse

from framework.core.cli import add_policy_flags, path, run_command
from framework.core.imports import allowing_imports
from framework.run.signals import StopSignals


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.export", description=__doc__)
    add_policy_flags(parser)
    parser.add_argument("--output", type=path, help="the .onnx file (default: beside the policy's own file)")
    args = parser.parse_args()

    from framework.evaluation.exporting import export_run
    from framework.run.saved_run import warn_of_faults
    from framework.training.policy_file import chosen_policy_file

    output = args.output or chosen_policy_file(args.root_dir, args.policy).with_suffix(".onnx")
    with StopSignals(), allowing_imports(args.allow_imports):
        print(*export_run(args.root_dir, args.policy, output), sep="\n")
        warn_of_faults(args.root_dir)


if __name__ == "__main__":
    run_command(main)
