"""Lays out one frame of a video: the scene, the network's input and the step's readings."""

import textwrap
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from framework.core.drawing import BACKGROUND, LABEL, LINE_HEIGHT, MARGIN, TEXT, font, join, padded

_HIGHLIGHT = (255, 200, 60)
_READINGS_WIDTH, _SCENE_SIDE, _WORLD_SIDE = 264, 480, 720
_ACTION_COLUMNS = 22


def draw_readings(title: str, readings: Mapping[str, str]) -> Image.Image:
    lines = [("", title)]
    for name, text in readings.items():
        if name == "action":  # always two lines, or the frames would differ in size
            lines += zip([name, " "], _two_lines(text), strict=True)
        else:
            lines.append((name, text))
    picture = Image.new("RGB", (_READINGS_WIDTH - 2 * MARGIN, LINE_HEIGHT * len(lines)), BACKGROUND)
    draw = ImageDraw.Draw(picture)
    for number, (name, text) in enumerate(lines):
        colour = _HIGHLIGHT if name == "outcome" else TEXT if name else LABEL
        draw.text((0, number * LINE_HEIGHT), name, LABEL, font(15))
        draw.text((76 if name else 0, number * LINE_HEIGHT), text, colour, font(15))
    return padded(picture, _READINGS_WIDTH)


def draw_numbers(numbers: Mapping[str, float]) -> Image.Image | None:
    """Draw the environment's own readings, such as its reward terms, with those that are zero dimmed."""
    if not numbers:
        return None
    width = _READINGS_WIDTH - 2 * MARGIN
    picture = Image.new("RGB", (width, LINE_HEIGHT * len(numbers)), BACKGROUND)
    draw = ImageDraw.Draw(picture)
    for line, (name, number) in enumerate(numbers.items()):
        draw.text((0, line * LINE_HEIGHT), name, LABEL, font(15))
        draw.text(
            (width, line * LINE_HEIGHT),
            f"{number:z,.2f}",
            TEXT if round(number, 2) else LABEL,
            font(15),
            anchor="ra",
        )
    return padded(picture, _READINGS_WIDTH)


def compose(
    scene: np.ndarray | None, seen: Image.Image, readings: Image.Image, numbers: Image.Image | None = None
) -> Image.Image:
    """Join the scene, the network's input and the readings into a frame with even sides, as MP4 needs."""
    if numbers:
        readings = join([readings, numbers], is_vertical=True)
    if scene is None:
        frame = join([seen, readings], is_vertical=False)
    elif scene.shape[1] >= 2 * scene.shape[0]:
        below = join([seen, readings], is_vertical=False)
        frame = join([_fitted(scene, below.width), below], is_vertical=True)
    elif numbers:  # the readings fill a column of their own
        frame = join([_fitted(scene, _SCENE_SIDE), readings, seen], is_vertical=False)
    else:
        frame = join(
            [_fitted(scene, _SCENE_SIDE), join([readings, seen], is_vertical=True)], is_vertical=False
        )
    return _with_even_sides(frame)


def compose_world(scene: np.ndarray | None, readings: Image.Image) -> Image.Image:
    parts = [readings] if scene is None else [_fitted(scene, _WORLD_SIDE), readings]
    return _with_even_sides(join(parts, is_vertical=False))


def _with_even_sides(frame: Image.Image) -> Image.Image:
    return frame.crop((0, 0, frame.width // 2 * 2, frame.height // 2 * 2))


def _two_lines(text: str) -> list[str]:
    """Split text into two lines, at a comma if possible so that a name keeps its number."""
    first, comma, _ = text[: _ACTION_COLUMNS + 1].rpartition(", ")
    cut = len(first + comma) if comma and len(text) > _ACTION_COLUMNS else _ACTION_COLUMNS
    return [text[:cut], textwrap.shorten(text[cut:], _ACTION_COLUMNS, placeholder=" ...")]


def _fitted(scene: np.ndarray, side: int) -> Image.Image:
    scale = side / max(scene.shape[:2])
    size = round(scene.shape[1] * scale), max(1, round(scene.shape[0] * scale))
    resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR
    return Image.fromarray(scene).resize(size, resampling)
