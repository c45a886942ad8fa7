"""Train the experiment that a gin conf describes. The same command continues a stopped run."""

import argparse
import os

from framework import train_policy
from framework.core.cli import add_conf_flags, one_conf, path, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.train", description=__doc__)
    add_conf_flags(
        parser,
        "the run folder (default: runs/<conf>-<settings hash>)",
        "check the conf, print its settings and memory plan, and stop",
    )
    parser.add_argument(
        "--failures_in",
        type=path,
        metavar="SCORECARD",
        help="train on the scenarios that failed in this JSON",
    )
    args = parser.parse_args()
    conf = one_conf(parser, args)
    if not args.dry_run and os.environ.get("RANK", "0") == "0":
        print(f"Checking {conf}", flush=True)
    train_policy(
        conf,
        args.root_dir,
        args.gin_param,
        failures_in=args.failures_in,
        dry_run=args.dry_run,
        allow_imports=args.allow_imports,
    )


if __name__ == "__main__":
    run_command(main)
