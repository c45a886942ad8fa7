"""The policies in benchmarks/results still earn their scorecards."""

import json

import pytest

from framework.experiments.scoring import score_run
from framework.experiments.trial import Trial
from tests.support import ROOT, needs_envpool


@needs_envpool
@pytest.mark.parametrize("name", ["ppo_highway_fast", "dqn_highway_fast"])
def test_a_published_policy_repeats_its_first_episodes(name):
    folder = ROOT / "benchmarks/results" / name
    published = json.loads((folder / "scorecard.json").read_text())
    assert score_run(Trial(folder, num_episodes=2))["returns"] == pytest.approx(
        published["returns"][:2], 1e-3
    )
