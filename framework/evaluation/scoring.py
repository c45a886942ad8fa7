"""Scores a run's policy, and baselines, on test episodes. docs/evaluation.md lists the scores."""

import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from framework.collect.averages import metric_columns
from framework.collect.environment import Environments
from framework.collect.episode import Episode, of_agents
from framework.core.console import progress_bar
from framework.evaluation.actors import MakeActor, constant_actors, random_actor
from framework.evaluation.batches import run_in_batches
from framework.evaluation.episodes import run_episodes
from framework.evaluation.failed_scenarios import failed_scenarios
from framework.evaluation.intervals import (
    Interval,
    clustered_mean_interval,
    clustered_rate_interval,
    mean_interval,
    rate_interval,
)
from framework.evaluation.request import Evaluation
from framework.training.policy import Policy

Scores = dict[str, Any]

_NUM_WORST, _NUM_SKETCHES = 5, 3  # the second for each cause
# What a measure can be, by its unit or its name.
_RANGES = {"%": (0.0, 1.0), "m/s": (0.0, math.inf), "m/s³": (0.0, math.inf), "mean_length": (1.0, math.inf)}
_RANGES |= dict.fromkeys(["mean_cost", "mean_arrivals_per_minute"], (0.0, math.inf))


def score_policy(
    policy: Policy, environments: Environments, evaluation: Evaluation, with_baselines: bool
) -> Scores:
    """Run the test episodes, and return the scores that `evaluate --json` prints."""
    units = {f"mean_{name}": unit for name, unit in environments.suite.metric_units.items()}

    def score(label: str, make_actor: MakeActor | None = None, driver: str | None = None) -> Scores:
        with progress_bar(f"Scoring {label}", evaluation.num_episodes) as advance:
            if make_actor is None and evaluation.is_batched and not environments.has_many_agents:
                episodes = run_in_batches(policy, environments, evaluation.episode_seeds, advance)
            else:
                make_actor = make_actor or functools.partial(evaluation.actor, policy)
                episodes = run_episodes(make_actor, environments, evaluation.episode_seeds, advance, driver)
        summary = _summarize(episodes, evaluation.seed, units, environments.suite.step_seconds)
        if label == "the policy":
            summary |= _each_episode(episodes, evaluation) | failed_scenarios(episodes, environments.suite)
        return summary

    scores = {
        "environment": environments.name,
        "simulator": environments.scoring_simulator,
        "policy": evaluation.policy,
        "env_steps": policy.env_steps,
        "actions": "sampled" if evaluation.is_sampled else "greedy",
        "episodes": evaluation.num_episodes,
        "seed": evaluation.seed,
        "task": environments.task,
        "units": units,
        **score("the policy"),
    }
    if environments.faults:
        scores["faults"] = [each.message for each in environments.faults]
    if with_baselines:
        scores["baselines"] = {
            name: _compare(score(name, *baseline), scores)
            for name, baseline in _baselines(environments).items()
        }
    return scores


def _baselines(environments: Environments) -> dict[str, tuple[MakeActor, str | None]]:
    space, suite = environments.spaces.action, environments.suite
    at_random = functools.partial(random_actor, space)
    return {
        "random": (at_random, None),
        **{name: (actor, None) for name, actor in constant_actors(space, suite).items()},
        **{name: (at_random, name) for name in suite.drivers},  # they ignore the actions
    }


def _summarize(
    episodes: Sequence[Episode], first_seed: int, units: Mapping[str, str], step_seconds: float | None = None
) -> Scores:
    """With many agents, means and rates count agents, while 'returns' and 'worst' are those of the worlds."""
    agents, is_of_worlds = of_agents(episodes), bool(episodes[0].agents)
    columns = _columns(agents)
    intervals = _world_intervals(episodes, columns) if is_of_worlds else {}
    if step_seconds and is_of_worlds and "success_rate" in columns:
        columns["mean_arrivals_per_minute"] = [
            sum(bool(it.metrics.get("success")) for it in each.agents) / (each.length * step_seconds / 60)
            for each in episodes
        ]
    for name, column in columns.items():
        plain = rate_interval(column) if isinstance(column[0], bool) else mean_interval(column)
        interval = intervals.get(name, plain)
        low, high = _RANGES.get(units.get(name, name), (-math.inf, math.inf))
        is_bounded = interval and low <= min(column) and max(column) <= high  # a car may reverse
        intervals[name] = (
            (max(low, interval[0]), min(high, interval[1])) if interval and is_bounded else interval
        )
    worst = sorted(enumerate(episodes, first_seed), key=lambda each: each[1].total_reward)[:_NUM_WORST]
    return {
        **({"agents": len(agents)} if is_of_worlds else {}),
        **{name: statistics.fmean(column) for name, column in columns.items()},
        "intervals": intervals,
        "returns": [episode.total_reward for episode in episodes],
        "worst": [
            {"seed": seed, "return": each.total_reward, "length": each.length, "outcome": each.outcome}
            for seed, each in worst
        ],
        **({"places": places} if (places := _failures_by_place(episodes)) else {}),
    }


def _each_episode(episodes: Sequence[Episode], evaluation: Evaluation) -> Scores:
    outcomes, causes = [], dict[str, Scores]()
    for seed, each in enumerate(episodes, evaluation.seed):
        outcomes.append({"seed": seed, "return": each.total_reward, "outcome": each.outcome})
        if each.failure:
            outcomes[-1]["cause"] = each.failure.cause
            group = causes.setdefault(each.failure.cause, {"seeds": [], "sketches": []})
            group["seeds"].append(seed)
            if len(group["sketches"]) < _NUM_SKETCHES:
                group["sketches"].append(each.failure.sketch)
    by_count = dict(sorted(causes.items(), key=lambda item: -len(item[1]["seeds"])))
    return {"episode_outcomes": outcomes, "play_flags": evaluation.play_flags} | (
        {"causes": by_count} if causes else {}
    )


def _columns(episodes: Sequence[Episode]) -> dict[str, Sequence[float]]:
    columns: dict[str, Sequence[float]] = {
        "mean_return": [each.total_reward for each in episodes],
        "mean_length": [each.length for each in episodes],
    }
    for name, column in metric_columns(episodes).items():  # an environment may report a 'length' of its own
        columns[name.replace("mean_", "mean_reported_") if name in columns else name] = column
    return columns


def _world_intervals(
    worlds: Sequence[Episode], columns: Mapping[str, Sequence[float]]
) -> dict[str, Interval | None]:
    intervals, parts = dict[str, Interval | None](), [_columns(each.agents) for each in worlds]
    for name, column in columns.items():
        if isinstance(column[0], bool):  # a world without it has none that is true
            groups = [part.get(name, [False] * len(part["mean_return"])) for part in parts]
            intervals[name] = clustered_rate_interval(groups)
        else:
            intervals[name] = clustered_mean_interval([part[name] for part in parts if name in part])
    return intervals


def _failures_by_place(episodes: Sequence[Episode]) -> dict[str, Scores]:
    """For each kind of place, count the episodes that came there and those that failed there, worst first."""
    places: dict[str, Scores] = {}
    for place in dict.fromkeys(place for episode in episodes for place in episode.places):
        visits = [episode for episode in episodes if place in episode.places]
        has_failed = [each.places[-1] == place and not each.metrics.get("success") for each in visits]
        places[place] = {
            "episodes": len(visits),
            "failure_rate": statistics.fmean(has_failed),
            "interval": rate_interval(has_failed),
            "failures": dict(Counter(each.outcome for each in itertools.compress(visits, has_failed))),
        }
    return dict(sorted(places.items(), key=lambda item: -item[1]["failure_rate"]))


def _compare(baseline: Scores, scores: Scores) -> Scores:
    """Return a baseline's scores with the policy's lead, paired by episode to cancel scenario luck."""
    leads = [ours - theirs for ours, theirs in zip(scores["returns"], baseline["returns"], strict=True)]
    intervals = baseline["intervals"] | {"policy_lead": mean_interval(leads)}
    return baseline | {"policy_lead": statistics.fmean(leads), "intervals": intervals}
