import pytest

from framework.core.errors import UserError
from tests.support import load, probe


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"observation": "text"}, "has a Text space for 'observation'"),
        ({"observation": "nested_text"}, "has a Text space for 'a'"),
        ({"action": "dict"}, "has a Dict action space"),
        ({"observation": "cube"}, "Set suite_gym.load.image_layout"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(spaces, message):
    with pytest.raises(UserError, match=message):
        load("ppo_cartpole", *probe("AnySpaces", **spaces))


def test_a_declared_layout_settles_an_ambiguous_image():
    experiment = load(
        "ppo_cartpole", *probe("AnySpaces", observation="cube"), "suite_gym.load.image_layout = 'HWC'"
    )
    assert experiment.environments.spaces.is_channels_last("observation")


def test_light_environments_run_in_process():
    assert load("ppo_cartpole").environments.num_workers == 0
