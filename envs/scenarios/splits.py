"""Splits scenes for training, validation and tests. A scene's split depends on no other file."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from envs.scenarios.library import Entry
from framework.collect.seeding import Split
from framework.core.errors import UserError, suggest

SplitBy = Literal["file", "place"] | None
MIN_DISTRICTS = 4  # a map with fewer cannot spare any


def split_scenes(
    entries: Sequence[Entry],
    split_by: SplitBy,
    validation_share: float,
    test_share: float,
    test_places: Sequence[str] = (),
) -> dict[Split, list[Entry]]:
    """By default a map is split by place, which is by district, and recordings are split by file."""
    shares: dict[Split, float] = {
        "test": test_share,
        "validation": min(validation_share, 1 - test_share),
        "train": 1 - test_share - validation_share,
    }
    members: dict[Split, set[Entry]] = {split: set() for split in shares}
    maps, places = defaultdict(list), {each.place for each in entries if each.num_tracks and each.place}
    for name in sorted(set(test_places) - places):
        raise UserError(
            f"no recording is from '{name}'. {suggest(name, places)}", "suite_scenarios.load.test_places"
        )
    for entry in entries:
        if entry.num_tracks or split_by == "file":
            lot = _lot(entry.place if split_by == "place" and entry.place else entry.file_key)
            is_validation = test_share <= lot < test_share + validation_share
            is_test = entry.place in test_places if test_places else lot < test_share
            members["test" if is_test else "validation" if is_validation else "train"].add(entry)
        else:
            maps[entry.file_key].append(entry)
    for districts in maps.values():
        left = sorted(districts, key=lambda each: _lot(each.place))
        for split, share in shares.items():
            if len(districts) < MIN_DISTRICTS:
                members[split].update(districts if share > 1e-9 else ())
            else:
                count = len(left) if split == "train" else math.ceil(share * len(districts) - 1e-9)
                members[split].update(left[:count])
                del left[:count]
    return {split: [each for each in entries if each in own] for split, own in members.items()}


def _lot(name: str) -> float:
    """Return a number from 0 to 1 that looks random."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:6]) / 2**48
