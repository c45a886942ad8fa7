"""Puts shapes on a square canvas. Pixels are complex numbers, column + i·row, with whole ones at centres."""

import math

import numpy as np

from envs.sim.compiling import kernel
from envs.sim.geometry import FAR_M, clip

Corners = tuple[complex, complex, complex, complex]


@kernel
def set_pixel(canvas: np.ndarray, pixel: complex, grey: int) -> None:
    row, column = math.floor(pixel.imag + 0.5), math.floor(pixel.real + 0.5)
    if 0 <= row < len(canvas) and 0 <= column < len(canvas):
        canvas[row, column] = grey


@kernel
def fill_quadrilateral(canvas: np.ndarray, corners: Corners, grey: int) -> None:
    """Fill the pixels whose centres lie within a convex quadrilateral, row by row."""
    rows = corners[0].imag, corners[1].imag, corners[2].imag, corners[3].imag
    for row in range(max(0, math.ceil(min(rows))), min(len(canvas), math.floor(max(rows)) + 1)):
        left, right = FAR_M, -FAR_M
        for side in range(4):
            start, end = corners[side], corners[(side + 1) % 4]
            if (start.imag < row) != (end.imag < row):
                column = start.real + (row - start.imag) * (end.real - start.real) / (end.imag - start.imag)
                left, right = min(left, column), max(right, column)
        for pixel in range(max(0, math.ceil(left)), min(len(canvas), math.floor(right) + 1)):
            canvas[row, pixel] = grey


@kernel
def halve(fine: np.ndarray, coarse: np.ndarray) -> None:
    for row in range(len(coarse)):
        upper, lower = fine[2 * row], fine[2 * row + 1]
        for column in range(len(coarse)):
            total = (
                int(upper[2 * column])
                + int(upper[2 * column + 1])
                + int(lower[2 * column])
                + int(lower[2 * column + 1])
            )
            coarse[row, column] = total // 4


@kernel
def add_outline(changes: np.ndarray, corners: Corners) -> None:
    """Note a quadrilateral for `shade`. Its corners go clockwise on the screen.

    Args:
        changes: [row, column + 3], how much more of each pixel is covered than of the one to its left.
            The last column marks the rows that have any.
    """
    for side in range(4):
        _add_edge(changes, corners[side] + (0.5 + 0.5j), corners[(side + 1) % 4] + (0.5 + 0.5j))


@kernel
def _add_edge(changes: np.ndarray, start: complex, end: complex) -> None:
    """An edge that runs up covers all to its right, and one that runs down uncovers it."""
    side, sign = len(changes), 1.0 if end.imag < start.imag else -1.0
    top, bottom = max(0.0, min(start.imag, end.imag)), min(float(side), max(start.imag, end.imag))
    if bottom - top < 1e-6:
        return
    slope = (end.real - start.real) / (end.imag - start.imag)
    for row in range(int(top), math.ceil(bottom)):
        upper, changes[row, side + 2] = max(top, float(row)), 1.0
        height = min(bottom, row + 1.0) - upper
        num_parts = 1 + int(2 * abs(slope) * height)  # each so narrow that it counts as upright
        for part in range(num_parts):
            middle = upper + height * (part + 0.5) / num_parts
            column = clip(start.real + slope * (middle - start.imag), 0.0, float(side))
            left = int(column)
            changes[row, left] += sign * height / num_parts * (left + 1 - column)
            changes[row, left + 1] += sign * height / num_parts * (column - left)


@kernel
def shade(changes: np.ndarray, canvas: np.ndarray, grey: int) -> None:
    """Blend `grey` into each pixel by the share of it that the noted shapes cover, and forget them."""
    for row in range(len(canvas)):
        if changes[row, len(canvas) + 2]:
            share = 0.0
            for column in range(len(canvas)):
                share += changes[row, column]
                if share > 1e-3:
                    below = float(canvas[row, column])
                    canvas[row, column] = int(below + (grey - below) * min(share, 1.0) + 0.5)
            changes[row] = 0.0
