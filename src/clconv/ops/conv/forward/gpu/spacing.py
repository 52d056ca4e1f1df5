"""Blocks whose outputs lie a dilation apart, so that they share their inputs as undilated ones do."""


def spaced_blocks(outputs: int, length: int, gap: int) -> int:
    """How many blocks of `length` outputs, which lie `gap` apart, cover an axis of `outputs`."""
    whole, rest = divmod(outputs, gap * length)
    return whole * gap + min(rest, gap)
