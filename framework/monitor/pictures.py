"""Pictures of what a network sees, and the layout of a video's frame."""

import functools
import math
import textwrap
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from framework.data.store import Tensors
from framework.spaces import PLAIN_KEY

_BACKGROUND, _TEXT, _LABEL, _HIGHLIGHT = (24, 26, 30), (235, 235, 235), (150, 156, 166), (255, 200, 60)
_CELL, _POSITIVE, _NEGATIVE = (40, 43, 50), (200, 110, 30), (40, 110, 210)
_INPUT_WIDTH, _READINGS_WIDTH, _SCENE_SIDE = 376, 264, 480
_MARGIN, _GAP, _LINE_HEIGHT, _ROW_HEIGHT, _BARS_HEIGHT = 10, 4, 22, 18, 90
_MAX_CHANNELS, _MAX_ROWS, _MAX_COLUMNS, _MAX_TILE_SIDE = 12, 16, 8, 176
_ACTION_COLUMNS = 22


def draw_input(network_input: Tensors, row: int = 0) -> Image.Image:
    """One row of a batch: images channel by channel, a few numbers as a table, and many as bars."""
    parts = []
    for key, batch in network_input.items():
        entry = np.nan_to_num(batch[row].cpu().numpy())
        name = "the network sees" if key == PLAIN_KEY else key
        parts += [_line(f"{name}  {list(entry.shape)}", _INPUT_WIDTH - 2 * _MARGIN), _draw_entry(entry)]
    return _padded(join(parts, is_vertical=True), _INPUT_WIDTH)


def draw_readings(title: str, readings: Mapping[str, str]) -> Image.Image:
    lines = [("", title)]
    for name, text in readings.items():
        if name == "action":  # always two lines, or the frames would differ in size
            lines += zip([name, " "], _two_lines(text), strict=True)
        else:
            lines.append((name, text))
    picture = Image.new("RGB", (_READINGS_WIDTH - 2 * _MARGIN, _LINE_HEIGHT * len(lines)), _BACKGROUND)
    draw = ImageDraw.Draw(picture)
    for number, (name, text) in enumerate(lines):
        colour = _HIGHLIGHT if name == "outcome" else _TEXT if name else _LABEL
        draw.text((0, number * _LINE_HEIGHT), name, _LABEL, _font(15))
        draw.text((76 if name else 0, number * _LINE_HEIGHT), text, colour, _font(15))
    return _padded(picture, _READINGS_WIDTH)


def compose(scene: np.ndarray | None, seen: Image.Image, readings: Image.Image) -> Image.Image:
    """A frame of a video. Its sides are even, as MP4 needs."""
    if scene is None:
        frame = join([seen, readings], is_vertical=False)
    elif scene.shape[1] >= 2 * scene.shape[0]:
        below = join([seen, readings], is_vertical=False)
        frame = join([_fitted(scene, below.width), below], is_vertical=True)
    else:
        frame = join(
            [_fitted(scene, _SCENE_SIDE), join([readings, seen], is_vertical=True)], is_vertical=False
        )
    return frame.crop((0, 0, frame.width // 2 * 2, frame.height // 2 * 2))


def join(parts: list[Image.Image], is_vertical: bool) -> Image.Image:
    widths, heights = zip(*(part.size for part in parts), strict=True)
    size = (max(widths), sum(heights)) if is_vertical else (sum(widths), max(heights))
    joined, offset = Image.new("RGB", size, _BACKGROUND), 0
    for part in parts:
        joined.paste(part, (0, offset) if is_vertical else (offset, 0))
        offset += part.height if is_vertical else part.width
    return joined


def _two_lines(text: str) -> list[str]:
    """Broken at a comma, so that a name keeps its number."""
    first, comma, _ = text[: _ACTION_COLUMNS + 1].rpartition(", ")
    cut = len(first + comma) if comma and len(text) > _ACTION_COLUMNS else _ACTION_COLUMNS
    return [text[:cut], textwrap.shorten(text[cut:], _ACTION_COLUMNS, placeholder=" ...")]


def _draw_entry(entry: np.ndarray) -> Image.Image:
    width = _INPUT_WIDTH - 2 * _MARGIN
    if entry.ndim == 2 and entry.shape[0] <= _MAX_ROWS and entry.shape[1] <= _MAX_COLUMNS:
        return _table(entry.ravel(), entry.shape[1], width)
    if entry.ndim >= 2:
        return _tiles(entry.reshape(-1, *entry.shape[-2:]), width)
    return _table(entry, min(entry.size, 6), width) if entry.size <= 48 else _bars(entry, width)


def _tiles(channels: np.ndarray, width: int) -> Image.Image:
    """Three uint8 channels may be colours or frames, so they too are shown apart."""
    if channels.dtype != np.uint8:
        low = min(0.0, channels.min())
        channels = ((channels - low) / (max(1.0, channels.max()) - low) * 255).astype(np.uint8)
    channels = channels[:_MAX_CHANNELS]
    num_columns = len(channels) if len(channels) <= 4 else 3 if len(channels) <= 6 else 4
    side = min(width // num_columns - _GAP, _MAX_TILE_SIDE)
    scale = side / max(channels.shape[1:])
    height, tile_width = (max(1, round(each * scale)) for each in channels.shape[1:])
    picture = Image.new("RGB", (width, math.ceil(len(channels) / num_columns) * (height + _GAP)), _BACKGROUND)
    for number, channel in enumerate(channels):
        resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
        row, column = divmod(number, num_columns)
        tile = Image.fromarray(channel).resize((tile_width, height), resampling)
        picture.paste(tile, (column * (tile_width + _GAP), row * (height + _GAP)))
    return picture


def _table(numbers: np.ndarray, num_columns: int, width: int) -> Image.Image:
    cell_width = min(width // num_columns, 72)
    picture = Image.new(
        "RGB", (width, math.ceil(len(numbers) / num_columns) * _ROW_HEIGHT + _GAP), _BACKGROUND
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
        draw.text((left + cell_width - 6, top + _ROW_HEIGHT // 2), text, _TEXT, _font(12), anchor="rm")
    return picture


def _bars(numbers: np.ndarray, width: int) -> Image.Image:
    heights = numbers[np.arange(width) * len(numbers) // width] / max(1.0, np.abs(numbers).max())
    levels = np.linspace(1, -1, _BARS_HEIGHT)[:, None, None]
    heights = heights[None, :, None]
    is_positive, is_negative = (levels >= 0) & (levels <= heights), (levels < 0) & (levels >= heights)
    return Image.fromarray(
        np.select([is_positive, is_negative], [_POSITIVE, _NEGATIVE], _CELL).astype(np.uint8)
    )


def _line(text: str, width: int) -> Image.Image:
    picture = Image.new("RGB", (width, _LINE_HEIGHT), _BACKGROUND)
    ImageDraw.Draw(picture).text((0, 0), text, _LABEL, _font(15))
    return picture


def _padded(picture: Image.Image, width: int) -> Image.Image:
    padded = Image.new("RGB", (width, picture.height + 2 * _MARGIN), _BACKGROUND)
    padded.paste(picture, (_MARGIN, _MARGIN))
    return padded


def _fitted(scene: np.ndarray, side: int) -> Image.Image:
    scale = side / max(scene.shape[:2])
    size = round(scene.shape[1] * scale), max(1, round(scene.shape[0] * scale))
    resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR
    return Image.fromarray(scene).resize(size, resampling)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
