"""PettingZoo environments with known answers. Name one as 'tests.worlds:Comers'."""

import os
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


def world(name, **kwargs):
    """Lines that put one into a conf of CartPole or the pendulum."""
    return (
        "import envs.pettingzoo",
        "create_environment.env_load_fn = @suite_pettingzoo.load",
        f"create_environment.env_name = 'tests.worlds:{name}'",
        f"suite_pettingzoo.load.env_kwargs = {kwargs}",
    )


class Comers(ParallelEnv):
    """Agents start for 12 steps, and live for 1 to 5. Each sees its number and its age.

    A step pays 10 × number + age, and costs 1. Odd ones are truncated, and even ones succeed. While the file
    `fuse` exists, the first world to reach step 7 removes it and fails.
    """

    def __init__(self, is_continuous=False, num_seats=4, fuse=None, fault=None, render_mode=None):
        self.possible_agents, self.render_mode = list(range(13)), render_mode
        self.metadata = {"num_seats": num_seats, "step_seconds": 0.5, "render_modes": ["rgb_array"]}
        self.spaces = Box(0, 99, (2,)), Box(-1, 1, (1,)) if is_continuous else Discrete(2)
        self.fuse, self.fault = fuse and Path(fuse), fault

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.random, self.steps, self.ages, self.lives = np.random.default_rng(seed), 0, {}, {}
        self.agents = []
        self.start()
        return self.observe(self.agents), {0: {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.steps += 1
        if self.steps == 7 and self.fuse and self.fuse.exists():
            self.fuse.unlink()
            os._exit(3) if self.fault == "exit" else 1 / 0
        for name in actions:
            self.ages[name] += 1
        self.agents = [name for name in actions if self.ages[name] < self.lives[name]]
        ended = {name: name not in self.agents for name in actions}
        if self.steps <= 12 and (not self.agents or (len(actions) < 3 and self.random.random() < 0.5)):
            self.start()
        return (
            self.observe([*actions, *self.agents]),
            {name: 10 * name + self.ages[name] for name in actions},
            {name: ended[name] and name % 2 == 0 for name in actions},
            {name: ended[name] and name % 2 == 1 for name in actions},
            {name: {"cost": 1, "is_success": name % 2 == 0} for name in actions},
        )

    def render(self):
        return np.full((8, 8, 3), 50 * len(self.agents), np.uint8)

    def start(self):
        self.agents.append(name := len(self.ages))
        self.ages[name], self.lives[name] = 0, self.random.integers(1, 6)

    def observe(self, names):
        return {name: np.float32([name, self.ages[name]]) for name in names}


class Crossing(ParallelEnv):
    """Two cars meet, and earn 1 only if exactly one goes. Either may, and each knows only its own side.

    The second comes a step late. Both also earn a coin of ±1 that shows only in the `state`.
    """

    possible_agents, metadata = ("left", "right"), {}
    state_space = Box(-1, 1, (1,))

    def __init__(self, is_continuous=False, coin=0):
        self.spaces, self.size = (Box(0, 1, (3,)), Box(-1, 1, (1,)) if is_continuous else Discrete(2)), coin

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents, self.coin = ["left"], self.size * np.random.default_rng(seed).choice([-1, 1])
        return {"left": np.float32([0, 0, 1])}, {}

    def state(self):
        return np.float32([self.coin])

    def step(self, actions):
        have_met = len(actions) == 2
        self.agents = [] if have_met else ["left", "right"]
        is_smooth = sum(np.ravel(each)[0] > 0 for each in actions.values()) == 1
        return (
            {"left": np.float32([1, 0, 0]), "right": np.float32([0, 1, 0])},
            dict.fromkeys(actions, have_met * (is_smooth + self.coin)),
            dict.fromkeys(actions, have_met),
            dict.fromkeys(actions, False),
            {},
        )


class Mismatched(Crossing):
    def action_space(self, agent):
        return Discrete(2 + (agent == "right"))


class MaskedInTheInfo(Crossing):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {"left": {"action_mask": [1, 0]}}


def taking_turns():
    from pettingzoo.utils import parallel_to_aec

    return parallel_to_aec(Comers())


class Returning(Crossing):
    """'left' ends at step 1 and is back from step 2. At step 4 both end, and stay listed."""

    def __init__(self, forgets=False):
        super().__init__()
        self.forgets = forgets

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["left", "right"], 0
        return dict.fromkeys(self.agents, np.zeros(3)), {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.steps += 1
        self.agents = ["right"] if self.steps == 1 else ["left", "right"]
        ended = {name: name not in self.agents or self.steps == 4 for name in actions}
        seen = dict.fromkeys(actions if self.forgets else self.possible_agents, np.zeros(3))
        return seen, dict.fromkeys(actions, 1), ended, {}, {}
