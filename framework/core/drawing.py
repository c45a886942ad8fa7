"""The colours, font and layout that the input picture and a video's frame share."""

import functools

from PIL import Image, ImageFont

BACKGROUND, TEXT, LABEL = (24, 26, 30), (235, 235, 235), (150, 156, 166)
MARGIN, LINE_HEIGHT = 10, 22


def join(parts: list[Image.Image], is_vertical: bool) -> Image.Image:
    widths, heights = zip(*(part.size for part in parts), strict=True)
    size = (max(widths), sum(heights)) if is_vertical else (sum(widths), max(heights))
    joined, offset = Image.new("RGB", size, BACKGROUND), 0
    for part in parts:
        joined.paste(part, (0, offset) if is_vertical else (offset, 0))
        offset += part.height if is_vertical else part.width
    return joined


def padded(picture: Image.Image, width: int) -> Image.Image:
    padded = Image.new("RGB", (width, picture.height + 2 * MARGIN), BACKGROUND)
    padded.paste(picture, (MARGIN, MARGIN))
    return padded


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
