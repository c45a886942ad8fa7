"""Returns, rewards and values as text."""


def format_number(value: float, decimals: int = 2) -> str:
    """With so many decimals, or with three significant digits where those would show too little."""
    return f"{value:#.3g}" if 1e-12 < abs(value) < 10 ** (1 - decimals) else f"{value:z,.{decimals}f}"
