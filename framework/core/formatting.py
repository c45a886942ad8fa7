"""Numbers and tables as text."""

from collections.abc import Sequence


def format_number(value: float, decimals: int = 2) -> str:
    """Format `value` with `decimals` decimals, or with three significant digits if it is small."""
    return f"{value:#.3g}" if 1e-12 < abs(value) < 10 ** (1 - decimals) else f"{value:z,.{decimals}f}"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    )
