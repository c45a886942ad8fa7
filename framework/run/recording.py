"""Writes the episodes of a policy, or of one of a suite's own drivers, as a Minari dataset."""

import contextlib
import dataclasses
import functools
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from framework.collect.advice import ADVISED_ACTION
from framework.collect.datasets import import_minari
from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.collect.seeding import evaluation_seeds
from framework.core.console import progress_bar
from framework.core.errors import RunError, UserError
from framework.core.files import scratch_folder
from framework.core.spaces import unflatten
from framework.evaluation.actors import Actor, MakeActor
from framework.evaluation.episodes import Step, run_episodes
from framework.evaluation.request import Evaluation
from framework.run.saved_run import open_environments, open_policy


def record(evaluation: Evaluation, conf: Path | None, driver: str | None, output: Path) -> list[str]:
    """Record training episodes, so that none is a test episode, and return lines that describe the dataset.

    Args:
        evaluation: the run folder, and which episodes to record. With a `conf` the folder is not read.
        driver: who drives, if not the run's policy.
    """
    if conf and not driver:
        raise UserError("a conf has no trained policy. Add --driver, or give the run's --root_dir.")
    if driver and (evaluation.is_sampled or evaluation.policy != "last"):
        raise UserError("--sample and --policy are for a run's policy. Remove them, or --driver.")
    minari = import_minari()
    seeds = evaluation_seeds("train", evaluation.num_episodes, evaluation.seed)
    with _open_actor(evaluation, conf, driver) as (make_actor, environments), _new_folder(output) as folder:
        if environments.has_many_agents:
            raise UserError(
                f"a dataset holds the episodes of one agent, and {environments.name} has many. Use the run "
                "as TrainerConfig.teacher instead."
            )
        storage = _new_storage(minari, folder, environments, output.name, driver or "a phasedrive policy")
        steps: dict[int, list[Step]] = defaultdict(list)  # of the episodes in flight, by seed
        with progress_bar("Recording", len(seeds)) as advance:

            def on_step(seed: int, step: Step) -> None:
                steps[seed].append(step)
                if step.terminated or step.truncated:
                    storage.update_episodes([_episode_buffer(minari, environments, seed, steps.pop(seed))])

            episodes = run_episodes(make_actor, environments, seeds, advance, on_step=on_step)
    return [
        f"Wrote {output}: {_summary(episodes)}",
        f"To clone it, set TrainerConfig.dataset = {str(output)!r}",
    ]


@contextlib.contextmanager
def _open_actor(
    evaluation: Evaluation, conf: Path | None, driver: str | None
) -> Iterator[tuple[MakeActor, Environments]]:
    if driver is None:
        with open_policy(evaluation) as (policy, environments):
            yield functools.partial(evaluation.actor, policy), environments
        return
    with open_environments(evaluation.root_dir, evaluation.gin_params, conf) as environments:
        yield _follower, environments.advised_by(driver)


def _follower(seed: int) -> Actor:
    return lambda frame: frame[ADVISED_ACTION]


@contextlib.contextmanager
def _new_folder(output: Path) -> Iterator[Path]:
    """Yield a folder that becomes `output` if the block succeeds."""
    try:
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise UserError(f"{output} exists, and a recording replaces nothing. Give another --output.")
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}. Give another --output.") from None
    with scratch_folder(output, "--output") as partial:
        try:
            (folder := partial / "dataset").mkdir()
            yield folder
            folder.replace(output)
        except OSError as error:
            raise RunError(
                f"cannot write {output}: {error.strerror or error}. Make room, and run again."
            ) from None


def _new_storage(minari: Any, folder: Path, environments: Environments, name: str, actor: str) -> Any:
    spaces = environments.spaces
    storage = minari.dataset.minari_storage.MinariStorage.new(
        folder / "data", spaces.observation, spaces.action, jpeg_encoding=False
    )
    name = re.sub(r"[^\w-]", "_", name)
    storage.update_metadata(
        {
            "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "algorithm_name": actor,
            "description": f"{environments.name}, driven by {actor}.",
            "phasedrive_task": environments.task,
        }
    )
    if spec := environments.spec:
        with contextlib.suppress(TypeError, ValueError, AttributeError):  # it holds more than JSON can
            storage.update_metadata({"env_spec": _plain(spec).to_json()})
    return storage


def _plain(spec: EnvSpec) -> EnvSpec:
    """Name the spec's class, and keep the wrappers that Gymnasium can build again."""
    entry_point: Any = spec.entry_point
    if not isinstance(entry_point, str):
        module, name = entry_point.__module__, entry_point.__name__
        # What cannot be imported by its name, such as a lambda, stays as it is, and `to_json` refuses it.
        entry_point = f"{module}:{name}" if hasattr(sys.modules[module], name) else entry_point
    wrappers = tuple(each for each in spec.additional_wrappers if each.kwargs is not None)
    return dataclasses.replace(spec, entry_point=entry_point, additional_wrappers=wrappers)


def _episode_buffer(minari: Any, environments: Environments, seed: int, steps: Sequence[Step]) -> Any:
    frames = [steps[0].observation, *(step.next_observation for step in steps)]
    entries = {key: np.stack([frame[key] for frame in frames]) for key in frames[0]}
    _, actions, rewards, terminations, truncations, _, costs = map(list, zip(*steps, strict=True))
    return minari.data_collector.EpisodeBuffer(
        seed=seed,
        observations=unflatten(environments.spaces.observation, entries),
        actions=np.array(actions),
        rewards=np.array(rewards),
        terminations=np.array(terminations),
        truncations=np.array(truncations),
        infos={"cost": np.array([0.0, *costs], np.float32)},  # Minari's first info is that of the reset
    )


def _summary(episodes: Sequence[Episode]) -> str:
    mean_return = statistics.fmean(each.total_reward for each in episodes)
    num_steps = sum(each.length for each in episodes)
    return f"{len(episodes):,} episodes, {num_steps:,} steps, mean return {mean_return:,.4g}"
