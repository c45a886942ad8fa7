"""Draws a network's input, for TensorBoard and for videos."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from framework.core.drawing import BACKGROUND, LABEL, LINE_HEIGHT, MARGIN, TEXT, font, join, padded
from framework.core.spaces import PLAIN_KEY
from framework.data.store import Tensors

_CELL, _POSITIVE, _NEGATIVE = (40, 43, 50), (200, 110, 30), (40, 110, 210)
_INPUT_WIDTH, _GAP, _ROW_HEIGHT, _BARS_HEIGHT = 376, 4, 18, 90
_LEGEND_COLUMNS, _LEGEND_HEIGHT = 66, 13
_MAX_CHANNELS, _MAX_ROWS, _MAX_COLUMNS, _MAX_TILE_SIDE = 12, 16, 8, 176


def draw_input(network_input: Tensors, row: int = 0, legends: Mapping[str, str] | None = None) -> Image.Image:
    """Draw one row of a batch: images channel by channel, a few numbers as a table, and many as bars.

    `legends` say what the entries hold, by their keys.
    """
    parts = []
    for key, batch in network_input.items():
        entry = np.nan_to_num(batch[row].cpu().numpy())
        name = "the network sees" if list(network_input) == [PLAIN_KEY] else key
        legend = textwrap.wrap((legends or {}).get(key, ""), _LEGEND_COLUMNS)
        parts += [_heading(f"{name}  {list(entry.shape)}", legend), _draw_entry(entry)]
    return padded(join(parts, is_vertical=True), _INPUT_WIDTH)


def _draw_entry(entry: np.ndarray) -> Image.Image:
    width = _INPUT_WIDTH - 2 * MARGIN
    if entry.ndim == 2 and entry.shape[0] <= _MAX_ROWS and entry.shape[1] <= _MAX_COLUMNS:
        return _table(entry.ravel(), entry.shape[1], width)
    if entry.ndim >= 2:
        return _tiles(entry.reshape(-1, *entry.shape[-2:]), width)
    return _table(entry, min(entry.size, 6), width) if entry.size <= 48 else _bars(entry, width)


def _tiles(channels: np.ndarray, width: int) -> Image.Image:
    """Draw each channel as a grey tile, even when there are three: they may be frames and not colours."""
    if channels.dtype != np.uint8:
        low = min(0.0, channels.min())
        channels = ((channels - low) / (max(1.0, channels.max()) - low) * 255).astype(np.uint8)
    channels = channels[:_MAX_CHANNELS]
    num_columns = len(channels) if len(channels) <= 4 else 3 if len(channels) <= 6 else 4
    side = min(width // num_columns - _GAP, _MAX_TILE_SIDE)
    scale = side / max(channels.shape[1:])
    height, tile_width = (max(1, round(each * scale)) for each in channels.shape[1:])
    picture = Image.new("RGB", (width, math.ceil(len(channels) / num_columns) * (height + _GAP)), BACKGROUND)
    for number, channel in enumerate(channels):
        resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
        row, column = divmod(number, num_columns)
        tile = Image.fromarray(channel).resize((tile_width, height), resampling)
        picture.paste(tile, (column * (tile_width + _GAP), row * (height + _GAP)))
    return picture


def _table(numbers: np.ndarray, num_columns: int, width: int) -> Image.Image:
    cell_width = min(width // num_columns, 72)
    picture = Image.new(
        "RGB", (width, math.ceil(len(numbers) / num_columns) * _ROW_HEIGHT + _GAP), BACKGROUND
    )
    draw = ImageDraw.Draw(picture)
    for place, number in enumerate(numbers.astype(float).tolist()):
        top, left = place // num_columns * _ROW_HEIGHT, place % num_columns * cell_width
        strength, full = math.tanh(abs(number) / 2), _POSITIVE if number > 0 else _NEGATIVE
        colour = tuple(
            round(dark + strength * (bright - dark)) for dark, bright in zip(_CELL, full, strict=True)
        )
        draw.rectangle((left, top, left + cell_width - 2, top + _ROW_HEIGHT - 2), colour)
        text = f"{number:z.2f}" if abs(number) < 100 else f"{number:.4g}"
        draw.text((left + cell_width - 6, top + _ROW_HEIGHT // 2), text, TEXT, font(12), anchor="rm")
    return picture


def _bars(numbers: np.ndarray, width: int) -> Image.Image:
    heights = numbers[np.arange(width) * len(numbers) // width] / max(1.0, np.abs(numbers).max())
    levels = np.linspace(1, -1, _BARS_HEIGHT)[:, None, None]
    heights = heights[None, :, None]
    is_positive, is_negative = (levels >= 0) & (levels <= heights), (levels < 0) & (levels >= heights)
    return Image.fromarray(
        np.select([is_positive, is_negative], [_POSITIVE, _NEGATIVE], _CELL).astype(np.uint8)
    )


def _heading(title: str, legend: Sequence[str]) -> Image.Image:
    size = _INPUT_WIDTH - 2 * MARGIN, LINE_HEIGHT + _LEGEND_HEIGHT * len(legend)
    draw = ImageDraw.Draw(picture := Image.new("RGB", size, BACKGROUND))
    draw.text((0, 0), title, LABEL, font(15))
    for number, line in enumerate(legend):
        draw.text((0, LINE_HEIGHT + _LEGEND_HEIGHT * number - 2), line, LABEL, font(11))
    return picture
