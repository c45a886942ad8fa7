"""A curriculum. An episode's difficulty is part of its seed, so the seed and the actions still rebuild it."""

from typing import Any

import gymnasium

from framework.collect.seeding import SEED_RANGES

_SEEDS_PER_PERCENT = len(SEED_RANGES["train"]) // 101


def seed_with_difficulty(seed: Any, difficulty: float) -> Any:
    """Return a training seed, derived from `seed`, that encodes the difficulty rounded to a percent."""
    return round(100 * difficulty) * _SEEDS_PER_PERCENT + seed % _SEEDS_PER_PERCENT


def difficulty_of(seed: Any) -> Any:
    """Return the difficulty that `seed_with_difficulty` put into a seed, or into an array of them."""
    return seed // _SEEDS_PER_PERCENT / 100


class CurriculumEnv(gymnasium.Wrapper):
    """Tells the environment its seed's difficulty, as the option 'difficulty'."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        assert seed is not None
        difficulty = difficulty_of(seed)
        return self.env.reset(seed=seed, options=(options or {}) | {"difficulty": difficulty})
