"""Train the experiment that a gin conf describes. The same command continues a stopped run."""

import argparse

from framework.cli import add_gin_param, path, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.train", description=__doc__)
    parser.add_argument("--conf", required=True, type=path, action="append", help="a gin file: yours or ours")
    parser.add_argument("--root_dir", type=path, help="the run folder (default: runs/<conf>-<settings hash>)")
    add_gin_param(parser)
    parser.add_argument("--dry_run", action="store_true", help="check the conf, print its settings and stop")
    args = parser.parse_args()
    conf, *other_confs = args.conf
    if other_confs:
        parser.error("give one --conf. To combine several, write a conf that includes them.")
    if not args.dry_run:
        print(f"Checking {conf}", flush=True)

    # Imported late, so that --help and the line above do not wait for torch.
    from framework.training.experiment import load_experiment
    from framework.training.plan import make_plan
    from framework.training.run_folder import prepare_start
    from framework.training.trainer import train

    experiment = load_experiment(conf, args.gin_param)
    root_dir = args.root_dir or experiment.default_root_dir
    if args.dry_run:
        prepare_start(root_dir, experiment)
        print(experiment.describe(root_dir, make_plan(experiment, root_dir).lines()))
    else:
        train(experiment, root_dir)


if __name__ == "__main__":
    run_command(main)
