"""The pools: arguments in, a problem out."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Layout
from ..core.ranks import at_lowest_rank
from ..core.window import Windows, with_same_padding
from ..ops.pool.problem import PoolProblem, has_channels_inside, pooled_size
from ..planning import planner
from ..runtime.call import Call, as_array
from ..runtime.device import DeviceSpec
from . import arguments
from .arguments import CHANNELS_LAST_OF, AnyArray, PaddingSpec, PerAxis

_pooled_size = lru_cache(maxsize=1024)(pooled_size)


def max_pool1d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`max_pool2d` for signals, (N, C, L) or (C, L), as `torch.nn.functional.max_pool1d`."""
    return _pool(
        "max", 1, input, kernel_size, stride, padding, dilation, ceil_mode, False, algorithm, out, device
    )


def max_pool2d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The largest value in each window, or NaN if it holds one, as `torch.nn.functional.max_pool2d`.

    Args:
        input: (N, C, H, W) or (C, H, W). A host array gives a NumPy array; a `Tensor`, a `Tensor`, at once.
        stride: by default, `kernel_size`.
        padding: as for `conv2d`, and at most half the window on each side. It is never the largest value.
        ceil_mode: keeps a last window that passes the end of the padded input.
        algorithm: "direct", "rows" or "split"; it runs or raises.
        out: an array or view of the result's shape and type.
    """
    return _pool(
        "max", 2, input, kernel_size, stride, padding, dilation, ceil_mode, False, algorithm, out, device
    )


def max_pool3d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`max_pool2d` for volumes, (N, C, D, H, W) or (C, D, H, W), as `torch.nn.functional.max_pool3d`."""
    return _pool(
        "max", 3, input, kernel_size, stride, padding, dilation, ceil_mode, False, algorithm, out, device
    )


def avg_pool1d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`avg_pool2d` for signals, (N, C, L) or (C, L), as `torch.nn.functional.avg_pool1d`."""
    return _pool(
        "avg", 1, input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, algorithm, out, device
    )


def avg_pool2d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """The mean of each window, as `torch.nn.functional.avg_pool2d`. The other arguments are `max_pool2d`'s.

    `avg_pool2d(x, x.shape[-2:])` is a global average.

    Args:
        count_include_pad: whether the padding counts as zeros, or is left out of the mean.
    """
    return _pool(
        "avg", 2, input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, algorithm, out, device
    )


def avg_pool3d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingSpec = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`avg_pool2d` for volumes, (N, C, D, H, W) or (C, D, H, W), as `torch.nn.functional.avg_pool3d`."""
    return _pool(
        "avg", 3, input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, algorithm, out, device
    )


def _windows(
    input: AnyArray, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> Windows:
    arguments.check_rank(input.shape, rank)
    if 0 in input.shape[-rank:]:
        raise ArgumentError(f"input of shape {input.shape} has no pixels to pool")
    size, dilation = (
        arguments.per_axis("kernel_size", kernel_size, 1, rank),
        arguments.per_axis("dilation", dilation, 1, rank),
    )
    # PyTorch's graphs write the default stride as an empty list.
    is_default = stride is None or (arguments.is_sequence(stride) and not len(stride))
    stride = size if is_default else arguments.per_axis("stride", stride, 1, rank)
    sides = arguments.padding_of(padding, rank)
    windows = arguments.cached_windows(size, stride, sides, dilation)
    return windows if sides else with_same_padding(windows, input.shape[-rank:])


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _pool(
    kind: Literal["max", "avg"], rank: int, input: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any,
    ceil_mode: Any, count_include_pad: Any, algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    input = as_array("input", input)
    windows = _windows(input, rank, kernel_size, stride, padding, dilation)
    counts_padding = _flag("count_include_pad", count_include_pad)
    shape = *input.shape[:-rank], *_pooled_size(windows, input.shape[-rank:], _flag("ceil_mode", ceil_mode))
    dtype = arguments.computed_type(input)
    with Call(input, device, out=out) as call:
        call.require(dtype)
        x = call.read(input, dtype)
        y = call.write(
            out,
            shape,
            dtype,
            CHANNELS_LAST_OF[rank][len(shape)] if has_channels_inside(x._layout, rank) else None,
        )
        arguments.check_apart(out, "the input", input)
        if y.size:
            problem = _problem(kind, x._layout, y._layout, windows, counts_padding)
            planner.run(problem, call.device, algorithm, {"input": x, "output": y})
        return call.result()


@lru_cache(maxsize=1024)
def _problem(
    kind: Literal["max", "avg"], x: Layout, y: Layout, windows: Windows, counts_padding: bool
) -> PoolProblem:
    return PoolProblem(
        kind, **at_lowest_rank(windows, {"input": x, "output": y}), counts_padding=counts_padding
    )
