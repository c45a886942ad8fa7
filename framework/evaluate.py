"""Score a run's policy on test episodes, which neither training nor the choice of the best policy sees."""

import argparse
import json

from framework import evaluate_policy
from framework.core.cli import add_episode_flags, add_fast_flag, add_policy_flags, only_output, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m framework.evaluate", description=__doc__)
    add_policy_flags(parser)
    add_episode_flags(parser, num_episodes=20)
    add_fast_flag(parser)
    parser.add_argument(
        "--baselines", action="store_true", help="also score random, constant and the simulator's own drivers"
    )
    parser.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="'NAME=[VALUE, ...]'",
        help="also score each of these values; repeatable, for each combination",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON, and nothing else")
    args = parser.parse_args()

    with only_output() as output:
        scores = evaluate_policy(
            args.root_dir,
            args.num_episodes,
            args.seed,
            args.gin_param,
            policy=args.policy,
            sample=args.sample,
            fast=args.fast,
            baselines=args.baselines,
            grid=args.grid,
            allow_imports=args.allow_imports,
        )

        from framework.evaluation.request import Evaluation
        from framework.evaluation.scorecard import format_scorecard

        print(
            json.dumps(scores) if args.json else format_scorecard(scores, Evaluation.from_flags(args)),
            file=output,
        )


if __name__ == "__main__":
    run_command(main)
