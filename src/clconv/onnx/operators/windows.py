"""Reads the attributes that convolutions and pools share into one `Window` for each axis."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ...core.errors import ArgumentError
from ...core.window import Pair, Window, Windows, with_same_padding
from ...graph.ir import Value

#: Some exporters write an empty string for NOTSET.
AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
Numbers: TypeAlias = list[int] | None


def given_windows(
    x: Value, sizes: Sequence[int], strides: Numbers, dilations: Numbers, pads: Numbers
) -> Windows:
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
    return tuple(Window(sizes[a], strides[a], dilations[a], (pads[a], pads[count + a])) for a in range(count))


def padded(x: Value, windows: Windows, auto_pad: AutoPad) -> Windows:
    """With the padding that `auto_pad` asks for."""
    if auto_pad in ("NOTSET", ""):
        return windows
    if auto_pad == "VALID":
        return tuple(w._replace(padding=(0, 0)) for w in windows)
    return tuple(
        w._replace(padding=ordered(w.padding, auto_pad)) for w in with_same_padding(windows, x.shape[2:])
    )


def ordered(padding: Pair, auto_pad: AutoPad) -> Pair:
    """Moves an odd element of padding from the end to the start, where ONNX has it for all but SAME_UPPER."""
    return padding if auto_pad == "SAME_UPPER" else (padding[1], padding[0])
