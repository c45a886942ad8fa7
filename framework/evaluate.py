"""Score a run's greedy policy on test episodes, which training never sees."""

import argparse
import json
import os
import sys

from framework.cli import add_gin_param, path, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.evaluate", description=__doc__)
    parser.add_argument("--root_dir", required=True, type=path, help="the run folder")
    parser.add_argument("--num_episodes", type=int, default=20, help="how many to run (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="picks the list of episodes (default: 0)")
    add_gin_param(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON, and nothing else")
    args = parser.parse_args()

    from framework.experiments.scoring import format_scores, score_run

    # Simulators print, also from C and from workers: only the scores may reach standard output.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        scores = score_run(args.root_dir, args.num_episodes, args.seed, args.gin_param)
        print(json.dumps(scores) if args.json else format_scores(scores), file=output)


if __name__ == "__main__":
    run_command(main)
