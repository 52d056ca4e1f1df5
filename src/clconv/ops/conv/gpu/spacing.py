"""Blocks whose outputs lie a dilation apart, so that they share their inputs as undilated ones do."""

from ....core import source


def spacing_source() -> str:
    return source.read(__file__, "spacing.cl")


def spaced_blocks(outputs: int, length: int, gap: int) -> int:
    """How many such blocks cover an axis."""
    whole, rest = divmod(outputs, gap * length)
    return whole * gap + min(rest, gap)
