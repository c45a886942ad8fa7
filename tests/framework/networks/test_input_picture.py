import numpy as np
import torch

from framework.networks.input_picture import draw_input


def test_among_several_entries_the_one_named_observation_shows_its_name():
    def first_title(*keys):
        return np.asarray(draw_input(dict.fromkeys(keys, torch.zeros(1, 3))))[:24]

    assert np.array_equal(first_title("speed"), first_title("speed", "goal"))
    assert not np.array_equal(first_title("observation"), first_title("observation", "goal"))


def test_a_legend_stands_between_an_entrys_name_and_its_numbers():
    plain, named = (np.asarray(draw_input({"ego": torch.ones(1, 3)}, 0, it)) for it in ({}, {"ego": "speed"}))
    assert (
        len(named) == len(plain) + 13
        and (named[-30:] == plain[-30:]).all()
        and named[30:42].std((0, 1)).any()
    )
