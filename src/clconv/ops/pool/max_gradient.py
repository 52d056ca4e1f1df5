"""Max pooling that records the argmax of each window, and its gradient."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT64, accumulator_type, c_name
from ...core.layout import DType, Layout, ceil_div
from ...core.recipe import Argument, Launch, Operand, Recipe, ints, longs
from ...core.window import Window, Windows, in_three_axes
from ..common.vectors import lanes, vector_source

_GPU_GROUP = 128
_CPU_RUN = 64
_LARGEST_UNROLLED = 16
#: Keeps the driver from vectorising across work-items, and from halving our own vectors.
_CPU_KERNEL = "kernel __attribute__((vec_type_hint(acc4), min_vector_width(512)))"


def tap_type(windows: Windows) -> DType:
    return np.dtype(np.int8 if math.prod(window.size for window in windows) < 128 else np.int32)


def max_pool_recipe(
    kernel: Literal["pool", "route"], layouts: Mapping[str, Layout], windows: Windows, device: Capabilities
) -> Recipe:
    """The forward kernel `pool`, from "input" to "output", or the backward `route`, from "gradient" to "output".

    "taps" holds the argmax, which `pool` writes and `route` reads. It is dense, channels-last and fully aligned.
    """
    large, small = ("input", "output") if kernel == "pool" else ("output", "gradient")
    x, y, taps, is_cpu = layouts[large], layouts[small], layouts["taps"], device.kind == "cpu"
    batch, channels, *lines, row = layouts["output"].shape
    widest = (
        device.vector_width * 4 // accumulator_type(x.dtype).itemsize if is_cpu else 16 // x.dtype.itemsize
    )
    width = math.gcd(channels, widest, 16 // taps.dtype.itemsize)
    task_channels, run, group_size = (
        (channels, _CPU_RUN, 1) if is_cpu else (width, 1, min(_GPU_GROUP, device.max_group))
    )
    tasks = batch * math.prod(lines) * ceil_div(row, run) * channels // task_channels

    geometry = {
        f"{name}_{axis}": value
        for axis, w in zip("DHW", in_three_axes(windows, Window()), strict=True)
        for name, value in {
            "WINDOW": w.size,
            "STRIDE": w.stride,
            "DILATION": w.dilation,
            "PAD": w.padding[0],
        }.items()
    }
    suffix, tap = str(width) * (width > 1), c_name(taps.dtype)
    mask = ("long" if x.dtype == FLOAT64 else "int") + suffix
    constants = source.defines(
        CHANNELS=channels, TASK_CHANNELS=task_channels, RUN=run, WIDTH=width, vector_t=f"acc{width}", GET=f"get{width}",
        PUT=f"put{width}", X_LANES=lanes(x, 1, device), Y_LANES=lanes(y, 1, device), tap_t=tap, taps_t=tap + suffix,
        mask_t=mask, TO_TAPS=f"convert_{tap}{suffix}", TO_MASK=f"convert_{mask}",
        task_t="uint" if tasks < 2**31 else "ulong", IS_VOLUME=len(windows) == 3, **geometry,
        UNROLL_WINDOW="UNROLL" if math.prod(w.span for w in windows) <= _LARGEST_UNROLLED else "",
        KERNEL=_CPU_KERNEL if is_cpu else "kernel",
    )  # fmt: skip
    text = vector_source(x.dtype, device) + constants + source.include(__file__, "max_gradient.cl")
    x_strides, y_strides = (longs(*z.strides[:2], *in_three_axes(z.strides[2:], 0)) for z in (x, y))
    sizes = ints(batch, *in_three_axes(x.shape[2:], 1), *in_three_axes(y.shape[2:], 1))
    arguments: tuple[Argument, ...] = (
        Operand(large),
        *x_strides,
        Operand(small),
        *y_strides,
        Operand("taps"),
        *sizes,
    )
    return Recipe((Launch(text, kernel, arguments, (ceil_div(tasks, group_size),), (group_size,)),))
