"""Reads the arguments that PyTorch's convolutions and pools share into one `Window` for each axis."""

from collections.abc import Sequence
from typing import TypeAlias

from ...core.window import Windows, windows_of

#: One number for each axis, or one for them all.
PerAxis: TypeAlias = int | Sequence[int]


def given_windows(
    rank: int, size: PerAxis, stride: PerAxis = (), padding: PerAxis = 0, dilation: PerAxis = 1
) -> Windows:
    """An empty `stride` is a pool's default: the window's size."""

    def each_axis(value: PerAxis) -> list[int]:
        numbers = [value] if isinstance(value, int) else list(value)
        return numbers * rank if len(numbers) == 1 else numbers

    return windows_of(
        size=each_axis(size),
        stride=each_axis(stride or size),
        padding=[(side, side) for side in each_axis(padding)],
        dilation=each_axis(dilation),
    )
