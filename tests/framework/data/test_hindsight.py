"""Hindsight replay, filled through the real collector, on goals that tell where they came from."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

from framework.collect.collector import Collector, Decision
from framework.collect.env_batch import LocalBatch, StepBuffers
from framework.core.errors import UserError
from framework.data.hindsight import GoalRules, Hindsight, Path, check_goal_environment
from framework.data.minibatch import Batch
from framework.data.replay import Replay
from framework.data.store import ObservationStore
from framework.evaluation.request import Evaluation
from framework.run.saved_run import score_run
from tests.support import load, probe, through_a_file, train

HINDSIGHT = "Replay.hindsight = @Hindsight()"
CRASH = -100


class Numbered(gymnasium.Env):
    """Achieves (its seed, its steps), and desires step 4. By its seed it crashes or is cut short before."""

    observation_space = Dict(
        {key: Box(0, np.inf, (2,), np.float64) for key in ("achieved_goal", "desired_goal")}
    )
    action_space = Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.achieved, self.desired = np.array([seed, 0.0]), np.array([seed, 4.0])
        return self.observe(), {}

    def step(self, action):
        self.achieved = self.achieved + np.array([0, 1])
        goals = self.achieved, self.desired, {}
        has_crashed = self.crashes(*self.achieved)
        terminated = has_crashed or self.compute_terminated(*goals)
        is_cut = self.achieved[1] == self.achieved[0] % 7
        return self.observe(), self.compute_reward(*goals) + CRASH * has_crashed, terminated, is_cut, {}

    def observe(self):
        return {"achieved_goal": self.achieved, "desired_goal": self.desired}

    @staticmethod
    def crashes(seed, step):
        return step == 3 and seed % 2 == 0

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


def filled(hindsight, events, width=2, stack_size=1, capacity_steps=7):
    """A replay after rollouts of 3 steps, and the steps that each seed's episode has come to."""
    envs = LocalBatch(Numbered, range(width), StepBuffers.allocate(Numbered.observation_space, width))
    collector, reached = Collector(envs, stack_size, 0, [0] * width), {}

    def new_replay():
        return Replay(width, width * capacity_steps, hindsight=hindsight, goal_rules=GoalRules.of(Numbered()))

    replay = new_replay()
    for event in events:
        if event == "cut":
            collector = Collector(envs, stack_size, 0, collector.episodes_started)
        rollout = collector.collect(lambda _: Decision(torch.zeros(width).long()), 3)[0]
        reached |= dict(rollout.frames.read(rollout.next_frame_index[..., -1])["achieved_goal"].tolist())
        replay.add(rollout)
        if event == "resume":
            state, replay = through_a_file(replay.state_dict()), new_replay()
            replay.load_state_dict(state)
    return replay, reached


def goals_of(batch, stack_size=1):
    """Each row's newest achieved goal and its desired one, which its whole stack has. Read in parts."""
    parts = [part.read_frames() for part in batch.split(7)]
    achieved, desired = (
        torch.cat([each[key] for each in parts]).view(-1, stack_size, 2)
        for key in ("achieved_goal", "desired_goal")
    )
    assert (desired == desired[:, :1]).all()
    return achieved[:, -1].tolist(), desired[:, -1].tolist()


@given(
    events=st.lists(st.sampled_from(["go on", "cut", "resume"]), min_size=1, max_size=8),
    width=st.integers(1, 3),
    stack_size=st.integers(1, 2),
    n_steps=st.integers(1, 3),
    strategy=st.sampled_from(["future", "final"]),
)
def test_a_goal_comes_from_later_in_the_same_episode(events, width, stack_size, n_steps, strategy):
    replay, reached = filled(Hindsight(1.0, strategy), events, width, stack_size)
    sample = replay.sample(30, n_steps, 0)
    rows = zip(*goals_of(sample.first, stack_size), *goals_of(sample.last, stack_size), strict=True)
    for row, ((seed, step), goal, after, same_goal) in enumerate(rows):
        assert goal == same_goal and goal[0] == seed and step < goal[1] <= reached[seed]
        assert strategy == "future" or goal[1] == reached[seed]
        steps = range(int(step) + 1, int(min(step + n_steps, goal[1])) + 1)
        assert (sample.num_steps[row], after) == (len(steps), [seed, steps[-1]])
        rewards = [each - goal[1] + CRASH * Numbered.crashes(seed, each) for each in steps]
        assert sample.reward[: len(steps), row].tolist() == rewards
        assert sample.terminated[row] == (steps[-1] == goal[1])


def test_goals_are_drawn_evenly_and_the_rest_keep_theirs():
    replay, reached = filled(Hindsight(0.6), ["go on"] * 8, capacity_steps=30)
    sample = replay.sample(20_000, 1, 0)
    frames = sample.first.read_frames()
    (seed, step), goal = frames["achieved_goal"].T, frames["desired_goal"][:, 1]
    is_chosen = (step == 0) & torch.tensor([reached[each] == 3 for each in seed.tolist()])
    shares = torch.bincount(goal[is_chosen].long()) / is_chosen.sum()
    assert shares.tolist() == pytest.approx([0, 0.2, 0.2, 0.2, 0.4], abs=0.04)
    has_crashed = (step == 2) & (seed % 2 == 0)
    assert (sample.reward[0] == step + 1 - goal + CRASH * has_crashed).all()
    assert (sample.terminated == (has_crashed | (step + 1 == goal))).all() and has_crashed.any()


@pytest.mark.parametrize(
    ("conf", "settings"),
    [
        ("sac_pendulum", ("ActorTwinCriticNetwork.hidden_sizes = (64, 64)", "Adam.lr = 3e-3")),
        ("dqn_cartpole", ("MlpEncoder.hidden_sizes = (64, 64)", "TargetNetwork.interval_env_steps = 100")),
    ],
)
def test_a_sparse_goal_is_learnt(tmp_path, conf, settings):
    name = conf[:3].upper()
    brief = "TrainerConfig.num_iterations = 35", "TrainerConfig.unroll_length = 10", "GAMMA = 0.9"
    brief += f"{name}Algorithm.initial_collect_env_steps = 500", f"{name}Loss.n_steps = 1"
    task = *probe("Reach", is_discrete=name == "DQN"), "TrainerConfig.data_transformer_ctor = None"
    train(tmp_path, conf, *task, *brief, *settings, HINDSIGHT)
    assert score_run(Evaluation(tmp_path, 20))["mean_length"] < 9  # of 20, and about 6 is the least


def test_one_reward_for_a_whole_batch_is_refused():
    rules = GoalRules(lambda achieved, desired, info: -np.linalg.norm(achieved - desired))
    with pytest.raises(UserError, match=r"rewards of shape \[\] for 37 goals"):
        check_goal_environment("Mine-v0", Numbered.observation_space, rules)


@pytest.mark.parametrize(
    ("gin_params", "message"),
    [
        ((), "hindsight needs 'achieved_goal' and 'desired_goal'"),
        (
            (*probe("Reach"), "TrainerConfig.policy_entries = ['desired_goal']"),
            "entries that the policy reads",
        ),
        (probe("Reach", takes_batches=False), r"compute_terminated gave shape \[\] for 37 goals"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(gin_params, message):
    with pytest.raises(UserError, match=message):
        load("sac_pendulum", HINDSIGHT, *gin_params)


@pytest.mark.parametrize(("reward", "still_ends"), [(0.0, False), (CRASH, True)])
def test_a_crash_at_the_old_goal_still_terminates(reward, still_ends):
    frames = ObservationStore()
    frames.append(
        {"achieved_goal": np.array([[0.0, 3], [0, 4], [0, 9]]), "desired_goal": np.array([[0.0, 4]] * 3)}
    )
    first = Batch(frames, torch.tensor([[0]]), {})
    path = Path(
        torch.tensor([[[1]]]), torch.tensor([[float(reward)]]), torch.tensor([[True]]), torch.tensor([1])
    )
    _, _, new_reward, _, terminated = Hindsight(1.0).relabel(
        first, path, np.array([2]), GoalRules.of(Numbered())
    )
    assert (new_reward.item(), terminated.item()) == (reward - 5, still_ends)
