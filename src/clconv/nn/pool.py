"""`max_pool2d` and `avg_pool2d`: arguments in, a problem out."""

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
    input = as_array("input", input)
    windows = _windows(input, kernel_size, stride, padding, dilation)
    return _pool("max", input, windows, ceil_mode, False, algorithm, out, device)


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
    input = as_array("input", input)
    windows = _windows(input, kernel_size, stride, padding, 1)
    counts_padding = _flag("count_include_pad", count_include_pad)
    return _pool("avg", input, windows, ceil_mode, counts_padding, algorithm, out, device)


def _windows(input: AnyArray, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> Windows:
    arguments.check_rank(input.shape, 2)
    if 0 in input.shape[-2:]:
        raise ArgumentError(f"input of shape {input.shape} has no pixels to pool")
    size, dilation = (
        arguments.per_axis("kernel_size", kernel_size, 1, 2),
        arguments.per_axis("dilation", dilation, 1, 2),
    )
    # PyTorch's graphs write the default stride as an empty list.
    is_default = stride is None or (arguments.is_sequence(stride) and not len(stride))
    stride = size if is_default else arguments.per_axis("stride", stride, 1, 2)
    sides = arguments.padding_of(padding, 2)
    windows = arguments.cached_windows(size, stride, sides, dilation)
    return windows if sides else with_same_padding(windows, input.shape[-2:])


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ArgumentTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _pool(
    kind: Literal["max", "avg"], input: AnyArray, windows: Windows, ceil_mode: Any, counts_padding: bool,
    algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    shape = *input.shape[:-2], *_pooled_size(windows, input.shape[-2:], _flag("ceil_mode", ceil_mode))
    dtype = arguments.computed_type(input)
    with Call(input, device, out=out) as call:
        call.require(dtype)
        x = call.read(input, dtype)
        y = call.write(
            out, shape, dtype, CHANNELS_LAST_OF[2][len(shape)] if has_channels_inside(x._layout) else None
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
