"""Blocks whose outputs lie a dilation apart, so that they share their inputs as undilated ones do."""


def spaced_blocks(outputs: int, length: int, gap: int) -> int:
    """How many such blocks cover an axis."""
    whole, rest = divmod(outputs, gap * length)
    return whole * gap + min(rest, gap)
