"""Train and rank the settings that a sweep conf describes. The same command finishes what is missing."""

import argparse

from framework.core.cli import add_conf_flags, one_conf, run_command
from framework.core.imports import allowing_imports


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.sweep", description=__doc__)
    add_conf_flags(parser, "the sweep's folder (default: runs/<conf>)", "check and list the trials, and stop")
    parser.add_argument(
        "--ray_address", help="run the trials on the Ray cluster at this host:port, or 'auto'"
    )
    args = parser.parse_args()
    conf = one_conf(parser, args)
    print(f"Checking {conf}", flush=True)

    from framework.sweeps.sweep import sweep

    with allowing_imports(args.allow_imports):
        sweep(conf, args.gin_param, args.root_dir, args.ray_address, args.dry_run)


if __name__ == "__main__":
    run_command(main)
