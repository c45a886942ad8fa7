"""Train the experiment that a gin conf describes. The same command continues a stopped run."""

import argparse
import os

from framework.cli import add_conf_flags, one_conf, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.train", description=__doc__)
    add_conf_flags(
        parser,
        "the run folder (default: runs/<conf>-<settings hash>)",
        "check the conf, print its settings and memory plan, and stop",
    )
    args = parser.parse_args()
    conf = one_conf(parser, args)
    if not args.dry_run and os.environ.get("RANK", "0") == "0":
        print(f"Checking {conf}", flush=True)

    # Imported late, so that --help and the line above do not wait for torch.
    from framework import ranks
    from framework.training.experiment import load_experiment
    from framework.training.plan import checked_plan
    from framework.training.run_folder import prepare_start
    from framework.training.trainer import train

    with ranks.joined():
        with ranks.failing_together():
            experiment = load_experiment(conf, args.gin_param)
        root_dir = args.root_dir or experiment.default_root_dir
        if not args.dry_run:
            train(experiment, root_dir)
        elif ranks.is_leader():
            prepare_start(root_dir, experiment)
            print(experiment.describe(root_dir, checked_plan(experiment, root_dir).lines()))


if __name__ == "__main__":
    run_command(main)
