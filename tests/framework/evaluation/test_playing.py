import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from framework.core.errors import UserError
from framework.evaluation import rendering, video
from framework.evaluation.request import Evaluation
from framework.run.saved_run import play_run, score_run
from tests.support import BRIEFLY, probe, run, train


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def read_mp4(path):
    header, *frames = imageio_ffmpeg.read_frames(str(path))
    return header["fps"], np.array([np.frombuffer(frame, np.uint8) for frame in frames])


@pytest.mark.parametrize("simulation_frequency", [15, 5])
def test_five_seconds_of_highway_are_75_smooth_frames_in_real_time(tmp_path, simulation_frequency):
    task = f"suite_highway.load.simulation_frequency = {simulation_frequency}"
    empty = "suite_highway.load.config = {'vehicles_count': 0, 'duration': 5}"
    train(tmp_path, "ppo_highway", task, empty, *BRIEFLY, "create_environment.num_workers = 0")
    play_run(Evaluation(tmp_path, 1), tmp_path / "drive.mp4")
    rate, frames = read_mp4(tmp_path / "drive.mp4")
    assert (rate, len(frames)) == (15, 76)
    scenes = frames[:, : frames.shape[1] // 4].astype(int)
    assert (np.abs(np.diff(scenes, axis=0)).max(1) > 50).all(), "the road stood still between two frames"


def test_a_scorecards_seed_replays_its_episode_from_the_policy_file_alone(tmp_path):
    train(tmp_path, "dqn_cartpole", *BRIEFLY)
    for checkpoint in (tmp_path / "checkpoints").iterdir():
        checkpoint.unlink()
    episode = score_run(Evaluation(tmp_path, 5, is_sampled=True))["worst"][-1]
    path, length = tmp_path / "new folder/-a:b %d.GIF", episode["length"]
    result = run("play", "--root_dir", tmp_path, "--seed", episode["seed"], "--sample", "--record_file", path)
    assert result.stdout == f"seed {episode['seed']}: return {length}.00, length {length}\nWrote {path}\n"
    milliseconds = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open(path))]
    assert milliseconds == [20] * length + [1000]


def test_each_frame_shows_its_own_step_and_the_last_the_outcome(tmp_path, monkeypatch, capsys):
    shown, draw = [], rendering.draw_readings
    monkeypatch.setattr(
        rendering, "draw_readings", lambda title, each: shown.append(each) or draw(title, each)
    )
    train(tmp_path, "ppo_cartpole", *probe("Masked", masks=[[0, 0, 1], [0, 1, 0], [1, 1, 1]]), *BRIEFLY)
    play_run(Evaluation(tmp_path, 1), tmp_path / "drive.mp4")
    assert [[each[name] for name in ("step", "action", "reward", "return", "outcome")] for each in shown] == [
        ["1", "2", "2.00", "2.00", ""],
        ["2", "1", "1.00", "3.00", ""],
        ["2", "1", "1.00", "3.00", "terminated"],
    ]
    assert "shows no scene" in capsys.readouterr().err


def test_with_a_screen_and_no_file_a_window_shows_each_frame(tmp_path, monkeypatch):
    import pygame

    monkeypatch.setenv("DISPLAY", ":99")
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    monkeypatch.setattr(video, "_LAST_FRAME_CENTISECONDS", 0)
    colours = []
    monkeypatch.setattr(
        pygame.display, "flip", lambda: colours.append(pygame.display.get_surface().get_at((0, 0)))
    )
    train(tmp_path, "ppo_cartpole", *BRIEFLY, "suite_gym.load.max_episode_steps = 3")
    assert play_run(Evaluation(tmp_path, 2), None) == [
        f"seed {seed}: return 3.00, length 3" for seed in (0, 1)
    ]
    assert colours == [(255, 255, 255, 255)] * 8


@pytest.mark.parametrize(
    ("name", "message"),
    [(None, "there is no screen"), ("a.avi", "must end in"), ("old.mp4", "there is no .*policy")],
)
def test_a_refusal_leaves_the_old_video(tmp_path, name, message):
    (tmp_path / "old.mp4").write_text("old")
    with pytest.raises(UserError, match=message):
        play_run(Evaluation(tmp_path, 1), name and tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
