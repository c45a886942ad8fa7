"""Mends MetaDrive 0.4.3's ramps. It lays their tapers along the world's x axis, however the road runs."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from metadrive.component.pgblock.ramp import InRampOnStraight, OutRampOnStraight


@contextlib.contextmanager
def mended_ramps(is_on: bool = True) -> Iterator[None]:
    """Lay tapers along their roads within the block. MetaDrive's own environments stay as they are."""
    with contextlib.ExitStack() as stack:
        for ramp in (InRampOnStraight, OutRampOnStraight) if is_on else ():
            stack.enter_context(
                mock.patch.object(ramp, "_get_merge_part", _along_the_road(ramp._get_merge_part))
            )
        yield


def _along_the_road(make_taper: Any) -> Any:
    def make_mended_taper(ramp: Any, lane: Any, length_m: float) -> Any:
        taper = make_taper(ramp, lane, length_m)
        taper.end = taper.start + length_m * lane.direction
        taper.update_properties()
        return taper

    return make_mended_taper
