"""A source's files, their cache and their splits."""

import multiprocessing.connection
import os
import shutil

import numpy as np
import pytest

from envs import scenarios
from envs.scenarios import library
from envs.scenarios.library import find_scenes, load_scenario
from envs.scenarios.splits import split_scenes
from framework.core.errors import UserError
from tests.envs.scenarios.files import commonroad, path, save, save_scenes, scenarionet, sumo, track


def names(source):
    return [each.name for each in find_scenes([str(source)], 300)[0]]


def test_a_folder_gives_each_scene_once_and_counts_the_files_that_it_skips(tmp_path):
    save_scenes(tmp_path / "a", range(2)), save_scenes(tmp_path / "copies", range(3))
    save(tmp_path / "Town.NET.XML", sumo()), save(tmp_path / "notes.txt", ""), save(tmp_path / "._a.pkl", "")
    for number in range(7):
        save(tmp_path / f"bad {number}.xml", "<routes/>")
    (tmp_path / "copies").rename(tmp_path / ".elsewhere")
    (tmp_path / "link").symlink_to(".elsewhere"), (tmp_path / "a/loop").symlink_to("..")
    assert names(tmp_path) == ["Town.NET.XML, district 0", "00.pkl", "01.pkl", "02.pkl"]
    warning = scenarios.load(source=tmp_path).metadata["warnings"][0]
    assert warning.startswith(
        f"7 of the source's files cannot be used:\n  {tmp_path}/bad 0.xml holds <routes>"
    )
    assert warning.count("\n") == 6


def test_a_dataset_of_scenarionet_may_only_say_where_its_scenes_lie(tmp_path):
    save_scenes(tmp_path / "all", range(3))
    summary = save(tmp_path / "some/dataset_summary.pkl", {"01.pkl": {}})
    save(tmp_path / "some/dataset_mapping.pkl", {"01.pkl": "../all"})
    assert names(tmp_path / "some") == names(summary) == ["01.pkl"]
    assert names(tmp_path) == ["00.pkl", "01.pkl", "02.pkl"]


@pytest.mark.parametrize(("name", "cause"), [("absent", "there is no file or folder"), ("", "holds no file")])
def test_a_source_without_files_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        scenarios.load(source=tmp_path / name)


def test_a_file_is_read_once_and_again_when_it_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    reads, read = [], library.read_contents
    monkeypatch.setattr(library, "read_contents", lambda file: reads.append(file) or read(file))
    file = save(tmp_path / "map.xml", sumo())
    (entry,), (again,) = (find_scenes([str(file)], 300)[0] for _ in range(2))
    lanes = load_scenario(entry).lanes
    assert entry == again and len(reads) == 1

    next(tmp_path.rglob("*.npz")).write_bytes(b"damaged")
    assert load_scenario(entry).lanes.tolist() == lanes.tolist() and len(reads) == 2

    os.utime(save(file, sumo(250)), ns=(0, 0))
    assert find_scenes([str(file)], 300)[0][0].digest != entry.digest
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(UserError, match="has changed or gone since the start"):
        load_scenario(entry)


def splits_of(source, split_by=None, district_m=300):
    splits = split_scenes(find_scenes([str(source)], district_m)[0], split_by, 0.1, 0.2)
    return {split: {each.name for each in own} for split, own in splits.items()}


def test_the_processes_that_read_files_do_not_linger(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_FILES_PER_PROCESS", 1)
    monkeypatch.setattr(library, "num_cores", lambda: 2)
    save_scenes(tmp_path, range(2))
    others = set(multiprocessing.active_children())
    assert len(find_scenes([str(tmp_path)], 300)[0]) == 2
    for worker in set(multiprocessing.active_children()) - others:
        assert multiprocessing.connection.wait([worker.sentinel], 30)


def test_recordings_keep_their_splits_when_files_are_added_or_moved(tmp_path):
    few, many = (
        splits_of(save_scenes(tmp_path / "a", range(20))),
        splits_of(save_scenes(tmp_path / "b", range(60))),
    )
    assert all(few[split] <= many[split] for split in few) and sum(map(len, many.values())) == 60
    assert [len(many[split]) / 60 for split in ("validation", "test")] == pytest.approx([0.1, 0.2], abs=0.1)


def test_a_split_by_place_keeps_a_places_scenes_together(tmp_path):
    def places(**settings):
        splits = scenarios.load(source=tmp_path, split_by="place", **settings).splits
        return {split: {each.place for each in own} for split, own in splits.items()}

    save_scenes(tmp_path, range(12))
    assert sum(map(len, places(test_share=0.6).values())) == 3
    assert places(test_places=["town 1"])["test"] == {"town 1"}
    with pytest.raises(UserError, match=r"Name some in .*test_places: town 0, town 1, town 2"):
        places(test_share=1e-6)
    with pytest.raises(UserError, match="no recording is from 'town 3'"):
        places(test_places=["town 3"])
    save(tmp_path / "new.pkl", scenarionet(track(path(0, 9)), place=""))
    with pytest.raises(UserError, match=r"new\.pkl does not say where it was recorded"):
        places()


def test_the_same_traffic_with_another_car_of_interest_is_in_one_split(tmp_path):
    cars = path(0, 8, 30), path(50, 7, 30)
    for x in 0, 50:
        start = f"<initialState><position><point><x>{x}</x><y>0</y></point></position></initialState>"
        save(tmp_path / f"{x}.xml", commonroad(*cars, more=f"<planningProblem>{start}</planningProblem>"))
    first, second = find_scenes([str(tmp_path)], 300)[0]
    assert first.file_key == second.file_key
    assert [load_scenario(each).poses["speed"][0] for each in (first, second)] == pytest.approx([8, 7])


def test_a_map_is_split_by_districts_whose_routes_stay_inside(tmp_path):
    file = save(tmp_path / "map.xml", sumo(1998))
    splits = splits_of(file, district_m=200)
    assert [len(splits[each]) for each in ("train", "validation", "test")] == [7, 1, 2]
    assert len(set.union(*splits.values())) == 10
    # A stored run must keep its test districts, however later releases build their scenarios.
    assert splits["test"] == {"map.xml, district 2", "map.xml, district 5"}
    for scenario in map(load_scenario, find_scenes([str(file)], 200)[0]):
        lengths_m = scenario.lanes["length_m"][: len(scenario.legs)]
        assert lengths_m.min() > 58 and lengths_m.max() < 200 and len(np.unique(lengths_m)) > 3


def test_a_map_too_small_to_split_says_so_and_an_empty_split_names_the_remedy(tmp_path):
    (warning,) = scenarios.load(source=save(tmp_path / "map.xml", sumo())).metadata["warnings"]
    assert warning.startswith("map.xml is too small to hold districts out")
    env = scenarios.load(source=save_scenes(tmp_path / "few", range(2)), test_share=1)
    with pytest.raises(UserError, match=r"none of the source's 2 scenes falls in the train split. Set"):
        env.reset(seed=0)
