"""Records what a simulator hands out, and plays it back as an environment."""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gin
import gymnasium
import numpy as np

from envs import highway
from framework.core.annotations import builds


@gin.configurable(denylist=["env_name"])
@builds(highway.load)
class RecordedHighway(gymnasium.Wrapper):
    """A highway-env task that appends each reset's and step's result to a file, using no memory."""

    def __init__(self, env_name: str, folder: str = gin.REQUIRED) -> None:
        super().__init__(highway.load(env_name))
        self._path = Path(folder) / f"{uuid.uuid4()}.recording"

    def reset(self, **arguments: Any) -> Any:
        return self._record(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._record(self.env.step(action))

    def _record(self, result: tuple) -> tuple:
        with self._path.open("ab") as file:
            pickle.dump(result, file)
        return result


@gin.configurable(denylist=["env_name"])
@builds(highway.load)
class CycledHighway(gymnasium.Wrapper):
    """A highway-env task that simulates its first episodes, then repeats their results from disk."""

    def __init__(self, env_name: str, num_real_steps: int = 300) -> None:
        super().__init__(highway.load(env_name))
        self._file, self._steps_left = tempfile.TemporaryFile(), num_real_steps  # noqa: SIM115
        self._is_real = True

    def reset(self, **arguments: Any) -> Any:
        self._is_real = self._steps_left > 0
        return self._result(lambda: self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        self._steps_left -= 1
        return self._result(lambda: self.env.step(action))

    def _result(self, simulate: Callable[[], tuple]) -> tuple:
        if self._is_real:
            pickle.dump(result := simulate(), self._file)
            return result
        if not self._file.peek(1):
            self._file.seek(0)
        return pickle.load(self._file)


class Playback(gymnasium.Env):
    """An environment that repeats a recording, whatever the actions. Its last step ends an episode."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(5)

    def __init__(self, path: Path) -> None:
        self._results = list(_read(path))
        if len(self._results[-1]) == 2:  # a reset with no step after it
            self._results.pop()
        observation, reward, terminated, _, info = self._results[-1]
        self._results[-1] = observation, reward, terminated, True, info
        self._count = -1

    def reset(self, **arguments: Any) -> Any:
        return self.step(None)

    def step(self, action: Any) -> Any:
        self._count += 1
        return self._results[self._count % len(self._results)]


def _read(path: Path) -> Iterator[tuple]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
