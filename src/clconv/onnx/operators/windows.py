"""The geometry that convolutions and pools share, over any number of axes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.errors import ArgumentError
from ...core.layout import Array, ceil_div
from ...graph.ir import Value
from ...ops.indexing.tables import LONGEST

#: Some exporters write an empty string for NOTSET.
AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
Numbers: TypeAlias = list[int] | None


class Axis(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] = (0, 0)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, length: int, outputs: int) -> Array:
        """(outputs, size): the inputs in each window, or -1 for padding."""
        if outputs * self.size > LONGEST:
            raise ArgumentError(
                f"{outputs:,} windows of {self.size:,} are past the limit of {LONGEST:,} taps"
            )
        starts = np.arange(outputs) * self.stride - self.padding[0]
        places = starts[:, None] + np.arange(self.size) * self.dilation
        return np.where((places >= 0) & (places < length), places, -1)


def given_windows(
    x: Value, sizes: Sequence[int], strides: Numbers, dilations: Numbers, pads: Numbers
) -> list[Axis]:
    """The attributes as they stand, for each axis after the channels."""
    count = len(sizes)
    if not count or x.ndim != count + 2:
        raise ArgumentError(f"a window of shape {tuple(sizes)} does not suit an input of shape {x.shape}")
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    lengths = len(strides), len(dilations), len(pads)
    if lengths != (count, count, 2 * count) or min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise ArgumentError(
            f"strides {strides}, dilations {dilations} and pads {pads} do not suit a window of shape {tuple(sizes)}"
        )
    return [Axis(sizes[a], strides[a], dilations[a], (pads[a], pads[count + a])) for a in range(count)]


def padded(x: Value, windows: list[Axis], auto_pad: AutoPad) -> list[Axis]:
    """With the padding that `auto_pad` asks for."""
    if auto_pad in ("NOTSET", ""):
        return windows

    def total(window: Axis, length: int) -> int:
        needed = (ceil_div(length, window.stride) - 1) * window.stride + window.span - length
        return 0 if auto_pad == "VALID" else max(needed, 0)

    return [
        w._replace(padding=shared(total(w, n), auto_pad)) for w, n in zip(windows, x.shape[2:], strict=True)
    ]


def shared(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    """The padding before and after."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)
