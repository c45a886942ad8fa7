"""Renders episodes as frames: the scene, and beside it what the policy saw, did and got."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping

import numpy as np
from PIL import Image

from framework.collect.batched import SimulatorBatch
from framework.collect.environment import Environments
from framework.collect.episode import Episode
from framework.collect.workers import WorkerBatch
from framework.core.formatting import format_number
from framework.evaluation.actors import PolicyActor, act_in_world, describe_action
from framework.evaluation.video_frame import compose, compose_world, draw_numbers, draw_readings
from framework.networks.input_picture import draw_input


def render_episodes(
    make_actor: Callable[[int], PolicyActor],
    environments: Environments,
    titles: Mapping[int, str],
    on_episode: Callable[[Episode], None] = lambda episode: None,
) -> Generator[Image.Image, None, None]:
    """Yield the video frames of one episode for each seed. `titles` maps each seed to its caption."""
    with environments.for_rendering() as envs:
        for seed, title in titles.items():
            render = _render_world if environments.has_many_agents else _render_episode
            yield from render(make_actor(seed), envs, environments, seed, title, on_episode)


def _render_episode(
    actor: PolicyActor,
    envs: WorkerBatch | SimulatorBatch,
    environments: Environments,
    seed: int,
    title: str,
    on_episode: Callable[[Episode], None],
) -> Iterator[Image.Image]:
    space, buffers = environments.spaces.action, envs.buffers
    envs.reset([seed])
    observations, scenes = buffers.started, envs.render()
    ended: list[Episode] = []
    length, total_reward = 0, 0.0
    while not ended:
        action = actor({key: array[0] for key, array in observations.items()})
        ended = envs.step(np.array([action], space.dtype), [None])
        observations, length = buffers.stepped, length + 1
        total_reward += float(buffers.reward[0])
        readings = {
            "step": f"{length:,}",
            "action": describe_action(action, space, environments.suite),
            "value": format_number(actor.value()),
            "reward": format_number(float(buffers.reward[0])),
            "return": format_number(total_reward),
            "outcome": "",
        }
        # A step's pictures run from the scene that it decided on to just before the next one's.
        scenes = [scenes[-1], *envs.render()]
        seen = draw_input(actor.acting_input, legends=environments.suite.legends)
        panel, numbers = draw_readings(title, readings), draw_numbers(envs.readings())
        yield from (compose(scene, seen, panel, numbers) for scene in scenes[:-1])

    outcome = ended[0].outcome or ("terminated" if buffers.terminated[0] else "timeout")
    on_episode(ended[0])
    yield compose(scenes[-1], seen, draw_readings(title, readings | {"outcome": outcome}), numbers)


def _render_world(
    actor: PolicyActor,
    envs: WorkerBatch | SimulatorBatch,
    environments: Environments,
    seed: int,
    title: str,
    on_episode: Callable[[Episode], None],
) -> Iterator[Image.Image]:
    """Yield the whole scene, beside a count of the agents' fates."""
    size, dtype = environments.num_seats, environments.spaces.action.dtype
    envs.reset([seed] * size)
    ended: list[Episode] = []
    for length in itertools.count():
        readings = {name: f"{count:,}" for name, count in ({"step": length} | envs.readings()).items()}
        yield from (compose_world(scene, draw_readings(title, readings)) for scene in envs.render())
        if ended:
            break
        actions = act_in_world(actor, envs.buffers, slice(0, size), is_starting=not length)
        ended = envs.step(actions.astype(dtype), [None] * size)
    on_episode(ended[0])
