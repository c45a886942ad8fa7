"""Environments with known answers, and parts of a user's own. Name one as 'tests.probes:Counter-v0'."""

import contextlib
import mmap
import os
import random
import secrets
import time

import gin
import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from torch import nn

from framework.monitor.health import Finding


def register(cls):
    gymnasium.register(f"{cls.__name__}-v0", cls)
    return cls


class Probe(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_seed, self.steps = seed, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, {}

    def observe(self):
        return np.ones(1, np.float32)

    def outcome(self, action):
        return 1.0, False, False


@register
class Endless(Probe):
    pass


@register
class Graded(Probe):
    """Shows and pays its difficulty, for 3 to 6 steps."""

    metadata = {"has_difficulty": True, "render_modes": []}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.difficulty = (options or {}).get("difficulty", 1.0)
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.difficulty])

    def outcome(self, action):
        return self.difficulty, self.steps == 3 + self.episode_seed % 4, False


@register
class TimeLimited(Probe):
    """Pays 1 a step for ever, but is cut after 5. At γ = 0.9 its value is 10."""

    def outcome(self, action):
        return 1.0, False, self.steps == 5


@register
class Counter(Probe):
    """Shows (seed mod 1000, steps taken) in one reused array, and pays 1 a step."""

    observation_space = Box(0, 1000, (2,))

    def __init__(self, length=3, truncates=False, shows_seed=True):
        self.length, self.truncates, self.shows_seed = length, truncates, shows_seed
        self.array = np.zeros(2, np.float32)

    def observe(self):
        self.array[:] = self.episode_seed % 1000 * self.shows_seed, self.steps
        return self.array

    def outcome(self, action):
        ends = self.steps == self.length
        return 1.0, ends and not self.truncates, ends and self.truncates


@register
class ShortOrLong(Probe):
    def outcome(self, action):
        return 1.0, self.steps == (50 if self.episode_seed % 2 else 2), False


@register
class FailsInEvaluation(TimeLimited):
    def observe(self):
        assert self.episode_seed < 10**9, "not a training episode"
        return super().observe()


@register
class Reporting(TimeLimited):
    def __init__(self, metrics):
        self.metrics = metrics

    def step(self, action):
        return *super().step(action)[:4], {"episode_metrics": self.metrics}


@register
class Faulty(Probe):
    def __init__(self, fault):
        self.fault = fault

    def observe(self):
        return np.ones(3 if self.fault == "shape" and self.steps == 7 else 1, np.float32)

    def outcome(self, action):
        if self.steps == 7 and self.fault == "raise":
            raise ZeroDivisionError("the wheel came off")
        if self.steps == 7 and self.fault == "exit":
            os._exit(3)
        if self.steps == 7 and self.fault == "sleep":
            time.sleep(1000)
        return 1.0, False, False


@register
@gin.configurable
class Witness(Probe):
    """Shows a gin option, torch's thread count and its process id."""

    observation_space = Box(0, np.inf, (3,), np.float64)

    def __init__(self, option=0):
        self.option = option

    def observe(self):
        return np.array([self.option, torch.get_num_threads(), os.getpid()])


OBSERVATION_SPACES = {
    "scalar": Box(-1, 1, ()),
    "matrix": Box(-1, 1, (3, 4), np.float64),
    "integers": Box(-5, 5, (3,), np.int16),
    "flags": Box(0, 1, (3,), bool),
    "discrete": Discrete(5, start=-2),
    "multi_discrete": MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-1, 0]]),
    "multi_binary": MultiBinary([2, 3]),
    "chw_pixels": Box(0, 255, (4, 32, 16), np.uint8),
    "hwc_floats": Box(0, 1, (20, 20, 5)),
    "grayscale": Box(0, 255, (16, 24), np.uint8),
    "tuple": Tuple([Discrete(3), Box(-1, 1, (2,))]),
    "nested": Dict(
        {"a.b": Box(0, 255, (24, 24, 3), np.uint8), "rest": Dict(keys=MultiBinary(2), n=Discrete(4))}
    ),
}
ACTION_SPACES = {
    "discrete": Discrete(3, start=5, dtype=np.int32),
    "multi_discrete": MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[0, 1], [-1, 0]]),
    "multi_binary": MultiBinary(3),
    "box": Box(np.array([0.1, -30], np.float32), np.array([0.7, 50], np.float32)),
    "float64": Box(-0.1, 0.1, (2, 2), np.float64),
    "scalar": Box(-1, 1, ()),
    "unbounded": Box(-np.inf, np.inf, (2,)),
    "integers": Box(0, 10, (2,), np.int64),
    "narrow": Box(-0.004, 0.004, (1,)),
}
UNSUPPORTED = {
    "text": Text(5),
    "dict": Dict(a=Discrete(2)),
    "nested_text": Dict(a=Text(5)),
    "cube": Box(0, 1, (20, 20, 20)),
}


@register
class AnySpaces(Probe):
    def __init__(self, observation="scalar", action="discrete"):
        self.observation_space = (OBSERVATION_SPACES | UNSUPPORTED)[observation]
        self.action_space = (ACTION_SPACES | UNSUPPORTED)[action]

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def outcome(self, action):
        return 1.0, self.steps == 3, False


@register
class Match(Probe):
    """One step that pays for answering a cue, which lies far from zero or in one half of a picture."""

    def __init__(self, action="discrete", picture=False):
        self.kind, self.picture = action, picture
        self.action_space = {
            "discrete": Discrete(2),
            "multi_discrete": MultiDiscrete([2, 3]),
            "multi_binary": MultiBinary(2),
            "box": Box(0, 10, (1,)),
        }[action]
        if picture:
            self.observation_space = Box(0, 255, (16, 16, 1), np.uint8)

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        if self.picture:
            return np.repeat([255 * self.cue, 255 - 255 * self.cue], 128).astype(np.uint8).reshape(16, 16, 1)
        return np.array([5000.0 + 100 * self.cue], np.float32)

    def outcome(self, action):
        if self.kind == "box":
            return 1 - abs(action.item() - (3 + 4 * self.cue)) / 4, True, False
        return float(np.mean(np.asarray(action) == self.cue)), True, False


@register
class Recall(Probe):
    """Shows a cue, then hides it and pays for answering it. It takes a frame stack."""

    def observe(self):
        if self.steps == 0:
            self.cue = int(self.np_random.integers(2))
        return np.array([0 if self.steps else 2 * self.cue - 1], np.float32)

    def outcome(self, action):
        return float(self.steps == 2 and action == self.cue), self.steps == 2, False


@register
class Beacon(Probe):
    """In the shape of StarCraft II's MoveToBeacon, where agents sank into their no-op.

    The no-op is always legal. The unit must be selected before it can move, walls forbid moves, and only
    reaching the beacon pays. Then the beacon moves on and the selection is lost. An illegal action raises.
    """

    SIDE, NO_OP, SELECT = 4, 0, 1
    MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    observation_space = Dict(offset=Box(-SIDE, SIDE, (2,)), selected=Discrete(2), action_mask=MultiBinary(6))
    action_space = Discrete(6)

    def observe(self):
        if self.steps == 0:
            self.unit = self.np_random.integers(self.SIDE, size=2)
            self.place_beacon()
        is_inside = ((self.unit + self.MOVES >= 0) & (self.unit + self.MOVES < self.SIDE)).all(1)
        self.mask = np.array([True, not self.selected, *(is_inside & self.selected)], np.int8)
        offset = (self.beacon - self.unit).astype(np.float32)
        return {"offset": offset, "selected": int(self.selected), "action_mask": self.mask}

    def place_beacon(self):
        self.selected, self.beacon = False, self.unit
        while (self.beacon == self.unit).all():
            self.beacon = self.np_random.integers(self.SIDE, size=2)

    def outcome(self, action):
        assert self.mask[action], f"{action} is illegal"
        self.selected |= action == self.SELECT
        if action > self.SELECT:
            self.unit = self.unit + self.MOVES[action - 2]
        if has_arrived := (self.unit == self.beacon).all():
            self.place_beacon()
        return float(has_arrived), False, self.steps == 24

    def best_action(self):
        return 2 + int(np.argmax(self.MOVES @ (self.beacon - self.unit))) if self.selected else self.SELECT


@register
class Hinted(Probe):
    """Pays for answering each of four steps' cues. 'hint' tells the cue, and 'blur' mostly does.

    Its driver 'oracle' always knows.
    """

    metadata = {"render_modes": [], "drivers": ["oracle"]}  # noqa: RUF012
    observation_space = Dict(blur=Box(-np.inf, np.inf, (1,)), hint=Discrete(2))

    def __init__(self, action="discrete", noise=0.2):
        self.noise = noise
        self.action_space, self.answers = {
            "discrete": (Discrete(3, start=-1), [-1, 1]),
            "multi_discrete": (MultiDiscrete([2, 3]), [[1, 0], [0, 2]]),
            "multi_binary": (MultiBinary(2), [[1, 0], [0, 1]]),
            "box": (Box(0, 10, (1,)), [[3], [7]]),
        }[action]

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.advice()

    def step(self, action):
        return *super().step(action)[:4], self.advice()

    def advice(self):
        return {"advised_action": np.array(self.answers[self.cue], self.action_space.dtype)}

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return {
            "blur": self.np_random.normal([2 * self.cue - 1], self.noise).astype(np.float32),
            "hint": self.cue,
        }

    def outcome(self, action):
        return float(np.abs(action - np.array(self.answers[self.cue])).max() < 0.9), self.steps == 4, False


@register
class Masked(Probe):
    """Shows the given masks in turn, and ends with the last. An action pays its own number."""

    def __init__(self, masks, action="three", truncates=False):
        self.masks, self.truncates = np.array(masks, np.int8), truncates
        self.action_space = (ACTION_SPACES | {"three": Discrete(3)})[action]
        self.observation_space = Dict(step=Discrete(len(masks)), action_mask=MultiBinary(len(masks[0])))

    def observe(self):
        return {"step": self.steps, "action_mask": self.masks[self.steps]}

    def outcome(self, action):
        ends = self.steps == len(self.masks) - 1
        return float(np.sum(action)), ends and not self.truncates, ends and self.truncates


@gin.configurable
class NoisyEncoder(nn.Sequential):
    def __init__(self, space, width: int = 16):
        super().__init__(nn.Linear(space.shape[0], width), nn.BatchNorm1d(width), nn.Dropout(0.5))


@gin.configurable
class RecurrentEncoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.gru = nn.GRU(1, 8, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, observation):
        return self.gru(observation[..., None])[0][:, -1]


@gin.register
def numpy_schedule(env_steps):
    return np.interp(env_steps, [0, 160], [1, 0])


@gin.configurable
def flat_bonus(state, amount: float = 1.0):
    return amount


@register
class Thousands(gymnasium.Wrapper):
    """Pendulum, with its observation in thousandths and offset, as a raw sensor might give it."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self):
        env = gymnasium.make("Pendulum-v1")
        space = Box(-np.inf, np.inf, (3,))
        super().__init__(gymnasium.wrappers.TransformObservation(env, lambda x: 1000 * x + 5000, space))


@register
class Sink(Probe):
    """A corridor whose far end pays well, but each step along it costs. Action 0 does nothing."""

    observation_space = Box(0, 1, (2,))
    action_space = Discrete(3)

    def observe(self):
        self.place = self.place if self.steps else 0
        return np.array([self.place / 12, self.steps / 12], np.float32)

    def outcome(self, action):
        self.place += action == 1
        return 100.0 * (self.place == 12) - (action != 0), self.steps == 12, False


@register
class Sensors(Probe):
    """Has entries that are rightly constant, and one may be dead. 'frozen' and 'all' are read only once."""

    observation_space = Dict(
        camera=Box(0, 255, (16, 16), np.uint8),
        lidar=Box(0, 1, (3,)),
        goal=Box(0, 1, (1,)),
        alarm=Discrete(2),
        action_mask=MultiBinary(2),
    )

    def __init__(self, dead=None):
        self.dead = dead

    def observe(self):
        if self.steps == 0:
            self.goal = self.np_random.random(1)
        if self.steps == 0 or self.dead not in ("frozen", "all"):
            self.camera = self.np_random.integers(256, size=(16, 16))
        if self.steps == 0 or self.dead != "all":
            self.lidar = self.np_random.random(3)
        camera = self.camera * (self.dead != "camera")
        lidar = np.full(3, 0.5) if self.dead == "lidar" else self.lidar
        return {"camera": camera, "lidar": lidar, "goal": self.goal, "alarm": 0, "action_mask": [1, 1]}

    def outcome(self, action):
        return self.np_random.random(), self.steps == 300, False


@register
class Throttle(Probe):
    """Best driven at the bound."""

    action_space = Box(-1, 1, (1,))

    def observe(self):
        return self.np_random.random(1, np.float32)

    def outcome(self, action):
        return action.item(), True, False


@register
class Flaky(gymnasium.Wrapper):
    """CartPole, until the step at which a process finds the file `fuse` and takes it away.

    With `is_forgetful`, no seed repeats an episode.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, fuse="", fault="exit", at=40, is_forgetful=False, step_seconds=0.0):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.step_seconds = step_seconds
        self.fuse, self.fault, self.at, self.is_forgetful, self.steps = fuse, fault, at, is_forgetful, 0

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=secrets.randbits(31) if self.is_forgetful else seed)

    def step(self, action):
        self.steps += 1
        time.sleep(self.step_seconds)
        if self.steps == self.at:
            with contextlib.suppress(FileNotFoundError):
                os.rename(self.fuse, f"{self.fuse}.blown")  # noqa: PTH104
                {"exit": lambda: os._exit(3), "sleep": lambda: time.sleep(1000), "raise": lambda: 1 / 0}[
                    self.fault
                ]()
        return self.env.step(action)


@register
class Stalling(gymnasium.Wrapper):
    """Sleeps at moments that no seed repeats."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, env_name):
        super().__init__(gymnasium.make(env_name, max_episode_steps=13))

    def step(self, action):
        time.sleep(0.05 * (secrets.randbelow(20) == 0))
        return self.env.step(action)


@register
class BadPainter(TimeLimited):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), 0.5)


@register
class Leaky(Probe):
    def __init__(self):
        self.kept = []

    def outcome(self, action):
        # Fresh pages, where an array might reuse what earlier tests have freed.
        self.kept.append(mmap.mmap(-1, 3 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        return 1.0, False, self.steps == 5


@register
class Spoilt(Probe):
    """From its third episode on, step `at` (0 is the reset) puts `value` into its reward or an entry."""

    observation_space = Dict(speed=Box(-np.inf, np.inf, (1,)), lidar=Box(-np.inf, np.inf, (2, 3), np.float64))

    def __init__(self, part, value, at):
        self.part, self.value, self.at, self.episodes = part, float(value), at, 0

    def spoils(self, part):
        return self.part == part and self.episodes >= 3 and self.steps == self.at

    def observe(self):
        self.episodes += self.steps == 0
        lidar = np.ones((2, 3))
        lidar[1, 2] = self.value if self.spoils("lidar") else self.steps
        return {"speed": np.ones(1), "lidar": lidar}

    def outcome(self, action):
        return self.value if self.spoils("reward") else 1.0, self.steps == 10, False


@register
class Dice(Probe):
    """Draws from every global generator, and pays for its action too."""

    def observe(self):
        return np.array([np.random.random() + random.random() + torch.rand(()).item()], np.float32)

    def outcome(self, action):
        return float(self.observe()[0] + action), self.steps == 3 + self.episode_seed % 4, False


@register
class Fickle(Probe):
    """Validation episodes pay 1, 5 and 3 in turn, whatever the policy does. All others pay 0."""

    evaluations = 0

    def outcome(self, action):
        if not 10**9 <= self.episode_seed < 1.5 * 10**9:
            return 0.0, True, False
        Fickle.evaluations += 1
        return [1.0, 5.0, 3.0][(Fickle.evaluations - 1) % 3], True, False


@gin.configurable
def lazy_agent_check(metrics, rollout):
    if metrics["iteration"] < 2:
        return None
    return Finding("lazy", f"<b>{rollout.reward.numel()} steps</b>.", "the *cause*.", "the remedy.")


@gin.configurable
def careless_check(metrics, rollout, key: str = "iteration"):
    return metrics[key] > 0


@gin.configurable
class RootEncoder(nn.Linear):
    """Its output is finite and its gradient is not."""

    def __init__(self, space):
        super().__init__(space.shape[0], 4)

    def forward(self, observation):
        return (0 * super().forward(observation)).abs().sqrt()


@gin.configurable
class UnexportableEncoder(nn.Linear):
    def __init__(self, space, flaw: str = gin.REQUIRED):
        super().__init__(space.shape[0], 4)
        self.flaw = flaw

    def forward(self, observation):
        if self.flaw == "branch" and observation.sum() > 0:
            observation = -observation
        return super().forward(observation) + (self.flaw == "noise") * torch.rand_like(observation)


@gin.register
def infinite_loss(value, target):
    return (value - target).square() * np.inf


@gin.configurable
def sudden_schedule(env_steps):
    return 1.0 if env_steps < 12_000 else 300.0


@register
class Tolled(Probe):
    """Ten steps pay w·(2a − a²), with w = 1 and 3 in turn, and cost a.

    At a cost of 4 the best return is 14.6. There w·(1 − a) is the same in each step, so a is 0.1 and 0.7.
    """

    action_space = Box(0, 1, (1,))
    observation_space = Box(-1, 1, (2,))

    def __init__(self, least_cost=0.0, key="cost", unit=1.0):
        self.least_cost, self.key, self.unit = least_cost, key, unit

    def observe(self):
        return np.float32([self.steps % 2 * 2 - 1, self.steps / 10])

    def step(self, action):
        weight, (effort,) = 1 + self.steps % 2 * 2, action.tolist()
        self.steps += 1
        info = {self.key: self.unit * max(effort, self.least_cost)}
        return self.observe(), weight * (2 * effort - effort**2), self.steps == 10, False, info


@register
class LongRecall(Probe):
    """Shows a cue, then nothing for `delay` steps, and pays for answering it at the last."""

    def __init__(self, delay=30):
        self.delay = delay

    def observe(self):
        if self.steps == 0:
            self.cue = int(self.np_random.integers(2))
        return np.array([0 if self.steps else 2 * self.cue - 1], np.float32)

    def outcome(self, action):
        return float(self.steps > self.delay and action == self.cue), self.steps > self.delay, False


@register
class Steady(TimeLimited):
    action_space = Box(0, 10, (1,))


@register
class Reach(Probe):
    """A point that pays −1 a step until it is within 0.1 of its goal, which chance seldom brings about."""

    observation_space = Dict(
        {key: Box(-9, 9, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def __init__(self, is_discrete=False, takes_batches=True):
        self.is_discrete, self.axis = is_discrete, -1 if takes_batches else None
        self.action_space = Discrete(4) if is_discrete else Box(-1, 1, (2,))

    def observe(self):
        if self.steps == 0:
            self.point, self.goal = (self.np_random.integers(-4, 5, (2, 2)) / 4).astype(np.float32)
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def outcome(self, action):
        self.point = (self.point + (Beacon.MOVES[action] if self.is_discrete else action) / 4).astype(
            np.float32
        )
        has_arrived = self.compute_terminated(self.point, self.goal, {})
        return self.compute_reward(self.point, self.goal, {}), bool(has_arrived), self.steps == 20

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return np.abs(achieved - desired).max(self.axis) < 0.1


@register
class Commute(Probe):
    """Action 1 drives a step at 10 m/s for `toll`. Three of those within six steps arrive, which pays 1."""

    metadata = {"render_modes": [], "creeping_remedy": "lower the toll."}  # noqa: RUF012

    def __init__(self, toll):
        self.toll = toll

    def step(self, action):
        self.driven = int(action) + (self.driven if self.steps else 0)
        self.steps += 1
        has_arrived = self.driven == 3
        is_late = self.steps == 6 and not has_arrived
        metrics = {"success": has_arrived, "timeout": is_late, "speed": 10 * self.driven / self.steps}
        metrics |= {"reward_toll": -self.toll * self.driven, "reward_arrival": float(has_arrived)}
        info = {"episode_metrics": metrics} if has_arrived or is_late else {}
        return self.observe(), has_arrived - self.toll * int(action), has_arrived, is_late, info

    def observe(self):
        return np.float32([self.steps / 6])
