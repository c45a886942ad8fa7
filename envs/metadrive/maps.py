"""The settings that shape a scenario's map."""

from typing import NamedTuple

from framework.core.errors import UserError

# Toll gates are left out: MetaDrive charges nothing for hitting a booth, and the picture shows none.
BLOCKS = {
    "S": "straight", "C": "curve", "r": "on-ramp", "R": "off-ramp", "X": "crossing", "T": "T-junction",
    "O": "roundabout", "y": "merge", "Y": "split", "B": "two-way lane", "U": "U-turn",
}  # fmt: skip
MAX_BLOCKS = 20


class MapSettings(NamedTuple):
    """The settings of `suite_metadrive.load` that, with a scenario's number, decide its map."""

    map: int | str
    random_lane_num: bool
    mend_ramps: bool

    def check(self) -> None:
        if isinstance(self.map, str) and not (
            0 < len(self.map) <= MAX_BLOCKS and set(self.map) <= set(BLOCKS)
        ):
            letters = ", ".join(f"{letter} ({block})" for letter, block in BLOCKS.items())
            raise UserError(
                f"'{self.map}' is no map. Give a number of blocks without quotes, or 1 to {MAX_BLOCKS} "
                f"of the letters {letters}.",
                "suite_metadrive.load.map",
            )

    @property
    def may_close_routes(self) -> bool:
        """Whether a map can have a ramp as MetaDrive 0.4.3 builds it."""
        return not self.mend_ramps and (isinstance(self.map, int) or "r" in self.map.lower())
