"""The settings that shape a scenario's map."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from framework.core.errors import UserError

# Toll gates are left out: MetaDrive charges nothing for hitting a booth, and the picture shows none.
BLOCKS = {
    "S": "straight", "C": "curve", "r": "on-ramp", "R": "off-ramp", "X": "crossing", "T": "T-junction",
    "O": "roundabout", "y": "merge", "Y": "split", "B": "two-way lane", "U": "U-turn",
}  # fmt: skip
MAX_BLOCKS = 20

Blocks = int | str  # so many at random, or these letters


class MapSettings(NamedTuple):
    """The settings of `suite_metadrive.load` that, with a scenario's number, decide its map."""

    maps: Sequence[Blocks]  # which the scenarios take in turn
    random_lane_num: bool = True
    mend_ramps: bool = True
    # MetaDrive's options of these names.
    lane_num: int = 3
    lane_width: float = 3.5
    random_lane_width: bool = False
    need_inverse_traffic: bool = False

    @classmethod
    def of(cls, maps: Sequence[Blocks], mend_ramps: bool, config: Mapping[str, Any]) -> "MapSettings":
        given = {"random_lane_num": False, **config, **config.get("map_config", {}), "mend_ramps": mend_ramps}
        return cls(list(maps), **{name: given[name] for name in cls._fields[1:] if name in given})

    def check(self) -> None:
        letters = ", ".join(f"{letter} ({block})" for letter, block in BLOCKS.items())
        for each in self.maps or [""]:
            if isinstance(each, str) and not (0 < len(each) <= MAX_BLOCKS and set(each) <= set(BLOCKS)):
                raise UserError(
                    f"'{each}' is no map. Give a number of blocks without quotes, or 1 to {MAX_BLOCKS} "
                    f"of the letters {letters}.",
                    "suite_metadrive.load.map",
                )

    def blocks_of(self, scenario: int) -> Blocks:
        return self.maps[scenario % len(self.maps)]

    @property
    def may_close_routes(self) -> bool:
        """Whether a map can have a ramp as MetaDrive 0.4.3 builds it."""
        return not self.mend_ramps and any(not isinstance(it, str) or "r" in it.lower() for it in self.maps)


def block_options(blocks: Blocks) -> dict[str, Any]:
    """Return the part of MetaDrive's 'map_config' that names the blocks."""
    return {"type": "block_sequence" if isinstance(blocks, str) else "block_num", "config": blocks}
