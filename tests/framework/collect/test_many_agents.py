"""Worlds whose agents come and go, from the collector to the scorecard."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx

import framework
from algorithms.returns import generalized_advantages
from framework.collect.collector import Collector, Decision
from framework.collect.seeding import evaluation_seeds, training_seed
from framework.core.errors import UserError
from framework.data.signals import STATE_KEY
from framework.evaluation.exporting import export_run
from framework.evaluation.request import Evaluation
from framework.evaluation.scorecard import format_scorecard
from framework.run.recording import record
from framework.run.saved_run import play_run, score_run
from framework.training.logger import Logger
from tests.support import BRIEFLY, collect, findings, load, metrics, outcome, train
from tests.worlds import Comers, world

THREE = "create_environment.num_parallel_environments = 3"
NORMALIZED = (
    "TrainerConfig.data_transformer_ctor = [@ObservationNormalizer, @FrameStacker, @RewardNormalizer]"
)
WITH_MEMORY = "TrainerConfig.memory_ctor = @GRUMemory", "TrainerConfig.mini_batch_length = 4"
CASES = {
    "ppo": ("ppo_cartpole", "TrainerConfig.mini_batch_size = 20", "TrainerConfig.debug_summaries = True"),
    "ppo in sequences": (
        "ppo_cartpole",
        "TrainerConfig.mini_batch_length = 4",
        "TrainerConfig.mini_batch_size = 5",
    ),
    "ppg with memory and costs": (
        *("ppg_cartpole", *WITH_MEMORY, "TrainerConfig.mini_batch_size = 5", "PPGAuxOptions.interval = 1"),
        *("PPOLoss.compute_advantages_internally = True", "PPGAuxOptions.mini_batch_length = 4"),
        *("PPGAlgorithm.constraint = @CostConstraint()", "CostConstraint.limit = 1"),
    ),
    "dqn": ("dqn_cartpole", "DQNAlgorithm.initial_collect_env_steps = 0"),
    "prioritised dqn": (
        "dqn_cartpole",
        "DQNAlgorithm.initial_collect_env_steps = 0",
        "Replay.prioritized = True",
    ),
    "sac": ("sac_pendulum", "SACAlgorithm.initial_collect_env_steps = 0"),
}


def case(name, **kwargs):
    conf, *lines = CASES[name]
    return conf, *BRIEFLY, THREE, NORMALIZED, *world("Comers", is_continuous=name == "sac", **kwargs), *lines


def played(seed):
    """Return the world's length, and each agent's (number, life), in the order in which they end."""
    env, lives = Comers(), []
    env.reset(seed)
    while acting := list(env.agents):
        env.step(dict.fromkeys(acting, 0))
        lives += [(name, int(env.lives[name])) for name in acting if name not in env.agents]
    return env.steps, lives


def total(name, life):
    return sum(10 * name + age for age in range(1, life + 1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("run"), *case("ppo"))
    return folder


def test_each_agent_has_its_own_steps_frames_memory_and_return():
    def explore(frames):
        return Decision(torch.zeros(12).long(), next_state=frames[STATE_KEY] + 1)

    experiment = load("ppo_cartpole", THREE, *world("Comers"))
    with experiment.conf.applied(), experiment.environments.for_training() as envs:
        rollout, episodes = Collector(envs, 2, 0, [0] * 12, state_size=1, num_seats=4).collect(explore, 40)
    before, after = (
        rollout.frames.read(it)["observation"].view(40, 12, 2, 2)
        for it in (rollout.frame_index, rollout.next_frame_index)
    )
    value, next_value = (it[:, :, 1].sum(-1) for it in (before, after))  # the number plus the age
    ends = rollout.terminated, rollout.truncated
    target = value + generalized_advantages(rollout.reward, value, next_value, *ends, 0.9, 1.0)

    is_present = rollout.is_present
    assert 0.3 < is_present.float().mean() < 0.7 and not rollout.reward[~is_present].any()
    assert rollout.num_env_steps == is_present.sum() == rollout.signals["cost"].sum()
    for time, row in is_present.nonzero().tolist():
        name, age = before[time, row, 1].tolist()
        assert before[time, row, 0].tolist() == [name, max(0, age - 1)]
        assert rollout.signals[STATE_KEY][time, row] == age
        expected, discount, step = 0.0, 1.0, time
        while True:
            age += 1
            expected, discount = expected + discount * (10 * name + age), discount * 0.9
            if rollout.ended[step, row] or step == 39:
                break
            step += 1
        is_terminal = rollout.ended[step, row] and name % 2 == 0
        assert target[time, row].item() == approx(
            expected + discount * (name + age) * (not is_terminal), 1e-5
        )

    first = [each for each in episodes if each.seed == training_seed(0, 4, 0)]
    assert [(it.total_reward, it.length, it.metrics["cost"]) for it in first] == [
        (total(name, life), life, life) for name, life in played(first[0].seed)[1]
    ]


def test_a_name_that_comes_back_is_a_new_agent_and_one_that_lingers_is_not(tmp_path):
    train(tmp_path, "ppo_cartpole", *BRIEFLY, *world("Returning"))
    scores = framework.evaluate_policy(tmp_path, 1)
    assert (scores["agents"], scores["mean_return"]) == (3, approx((1 + 2 + 4) / 3))


def updated(experiment, rollout):
    algorithm, logger = experiment.algorithm, Logger(True, True)
    torch.manual_seed(1)
    with experiment.conf.applied():
        algorithm.transformer.observe_rewards(rollout)
        algorithm.update(rollout, 0, logger)
    algorithm.transformer.observe_observations(rollout)
    return torch.cat([each.flatten() for each in algorithm.state_dict().values()]), logger.scalars


def collected(experiment):
    with experiment.conf.applied():
        return collect(experiment)


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_learnt_from_an_empty_seat(name):
    rollout = collected(load(*case(name)))
    is_empty, spoilt = ~rollout.is_present, copy.deepcopy(rollout)
    assert is_empty.sum() > 20
    for column in (spoilt.reward, spoilt.signals["cost"], *spoilt.extras.values()):
        column[is_empty & rollout.ended] = 0.25
    for column in spoilt.extras.values():
        column[is_empty] = 0.5
    spoilt.action[is_empty] = 1
    spoilt.signals["cost"][is_empty] = 0
    spoilt.frame_index[1:][is_empty[1:]] = spoilt.next_frame_index[-1, 0]
    (weights, scalars), (same, also) = (updated(load(*case(name)), each) for each in (rollout, spoilt))
    assert torch.equal(weights, same) and not torch.equal(
        weights, updated(load(*case(name)), replace(rollout, reward=-rollout.reward))[0]
    )
    assert {key: each for key, each in scalars.items() if not key.startswith("memory/")} == {
        key: each for key, each in also.items() if not key.startswith("memory/")
    }


def test_micro_batches_of_sequences_weigh_by_their_agents_steps():
    lines = case("ppg with memory and costs")
    rollout = collected(load(*lines))
    whole, split = (
        updated(load(*lines, f"TrainerConfig.micro_batch_size = {it}"), rollout)[1] for it in (64, 4)
    )
    for name in ("loss/total", "loss/cost_value", "loss/aux_total"):
        assert split[name] == approx(whole[name], 1e-3)


@pytest.mark.parametrize("conf", ["ppo_cartpole", "dqn_cartpole"])
def test_two_agents_learn_who_goes_first(tmp_path, conf):
    brief = "TrainerConfig.num_env_steps = 3000", "TrainerConfig.unroll_length = 10"
    brief += ("epsilon/LinearSchedule.duration_env_steps = 500",) * (conf == "dqn_cartpole")
    train(tmp_path, conf, *brief, *world("Crossing"), "TrainerConfig.data_transformer_ctor = None")
    policy = framework.load_policy(tmp_path)
    assert sorted(policy.act(np.eye(3, dtype=np.float32)[:2])) == [0, 1]
    assert framework.evaluate_policy(tmp_path, 3)["mean_return"] == 1
    assert policy.value(np.float32([0, 1, 0])) == approx(1, abs=0.3)


def test_a_critic_reads_the_worlds_state_and_the_policy_does_not(tmp_path):
    lines = (
        *("suite_pettingzoo.load.observe_state = True", "TrainerConfig.data_transformer_ctor = None"),
        *(
            "TrainerConfig.policy_entries = ['observation']",
            "TrainerConfig.value_entries = ['observation', 'state']",
        ),
    )
    train(tmp_path, "ppo_cartpole", *world("Crossing", coin=1), *lines, "TrainerConfig.num_env_steps = 4000")
    policy = framework.load_policy(tmp_path)
    low, high = (
        policy.value({"observation": np.float32([0, 1, 0]), "state": np.float32([it])}) for it in (-1, 1)
    )
    assert high - low == approx(2, abs=0.3) and list(policy.observation_space) == ["observation"]


@pytest.mark.parametrize("name", ["ppg with memory and costs", "prioritised dqn"])
def test_a_resumed_run_is_the_unbroken_one(tmp_path, name):
    train(tmp_path / "whole", *case(name), "TrainerConfig.num_iterations = 5")
    for count in (1, 2, 3, 5):
        train(tmp_path / "parts", *case(name), f"TrainerConfig.num_iterations = {count}")
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_workers_and_the_loss_of_one_change_nothing_and_a_world_that_raises_starts_anew(tmp_path):
    for fault, num_workers in (None, 0), ("exit", 2), ("raise", 0):
        (fuse := tmp_path / "fuse").touch()
        lines = *case("ppo", fuse=fault and str(fuse), fault=fault), "TrainerConfig.num_iterations = 4"
        train(tmp_path / str(fault), *lines, f"create_environment.num_workers = {num_workers}")
        assert fuse.exists() == (fault is None)
    assert outcome(tmp_path / "exit") == outcome(tmp_path / "None")
    assert "1 of 3 episodes in flight could not be rebuilt" in (tmp_path / "raise/train.log").read_text()
    assert len(metrics(tmp_path / "raise")) == 4


def test_a_run_lasts_until_its_agents_have_taken_its_steps(tmp_path, capsys):
    length = "TrainerConfig.num_iterations = None", "TrainerConfig.num_env_steps = 480"  # 5 full iterations
    for _ in range(2):
        train(
            tmp_path,
            *case("ppo"),
            *length,
            "TrainerConfig.evaluate = True",
            "TrainerConfig.num_eval_episodes = 2",
        )
    *_, earlier, last = lines = metrics(tmp_path)
    assert earlier["env_steps"] < 480 <= last["env_steps"] and len(lines) > 8
    lives = [it for seed in evaluation_seeds("validation", 2) for it in played(seed)[1]]
    assert last["eval_average_return"] == approx(np.mean([total(*each) for each in lives]))
    assert capsys.readouterr().out.count("Done after") == 2 and not findings(tmp_path)


def test_the_scorecard_counts_agents_and_its_intervals_count_worlds(run):
    worlds = [played(seed) for seed in evaluation_seeds("test", 4)]
    agents = [each for _, lives in worlds for each in lives]
    scores = score_run(evaluation := Evaluation(run, 4), with_baselines=True)
    assert scores["agents"] == len(agents) and scores["episodes"] == 4
    assert scores["mean_return"] == approx(np.mean([total(*each) for each in agents]))
    assert scores["returns"] == approx([np.mean([total(*each) for each in lives]) for _, lives in worlds])
    assert scores["success_rate"] == approx(np.mean([name % 2 == 0 for name, _ in agents]))
    per_minute = [sum(name % 2 == 0 for name, _ in lives) * 120 / steps for steps, lives in worlds]
    assert scores["mean_arrivals_per_minute"] == approx(np.mean(per_minute))
    residuals = [sum(life - scores["mean_length"] for _, life in lives) for _, lives in worlds]
    margin = 3.182 * np.std(residuals, ddof=1) * 2 / len(agents)
    assert scores["intervals"]["mean_length"][1] == approx(scores["mean_length"] + margin, 1e-3)
    assert scores["baselines"]["random"]["policy_lead"] == 0
    assert f"count its {len(agents)} agents" in format_scorecard(scores, evaluation)


def test_a_run_is_played_exported_and_gives_its_world(run, tmp_path):
    steps, lives = played(evaluation_seeds("test", 1, 5)[0])
    (line, _) = play_run(Evaluation(run, 1, 5), tmp_path / "world.gif")
    assert f"length {steps}, {(len(lives) + 1) // 2} success" in line
    assert Image.open(tmp_path / "world.gif").n_frames == steps + 1
    export_run(run, "last", tmp_path / "policy.onnx")
    env = framework.make_environment(run)
    env.reset(seed=5)
    assert env.unwrapped.lives[0] == dict(lives)[0] and env.possible_agents == list(range(13))
    with pytest.raises(UserError, match="episodes of one agent"):
        record(Evaluation(run, 1), None, None, tmp_path / "many-v0")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            world("Mismatched"),
            r"'left' has the action space Discrete\(2\), and 'right' has Discrete\(3\). Pad",
        ),
        (world("taking_turns"), "agents take turns: return its parallel_env"),
        (world("Comer"), "no function or class 'Comer'. Did you mean 'Comers'"),
        (world("Comers", seats=3), "unexpected keyword argument 'seats'. Correct env_kwargs"),
        (world("Comers", num_seats=10**6), "the limit is 4,096"),
        (world("Comers", num_seats=1), r"more than 1 agents at step \d+.*Raise its metadata\['num_seats'\]"),
        (world("Returning", forgets=True), "the observations of Returning lack 'left'"),
        (world("MaskedInTheInfo"), "action_mask in the info"),
        ((*world("Comers"), "suite_pettingzoo.load.observe_state = True"), "has no state_space"),
        ((*world("Comers"), "create_environment.env_name = 'Comers'"), "names no module"),
        (
            (
                *world("Comers"),
                "import algorithms.imitation",
                "TrainerConfig.algorithm_ctor = @ImitationAlgorithm",
            ),
            "would learn from its empty seats",
        ),
    ],
)
def test_a_world_that_cannot_be_trained_on_is_refused(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, "ppo_cartpole", *BRIEFLY, *lines)
