"""What stands in for some of PyTorch's functions during capture, where its own trace to a poor or wrong graph."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import decompositions
from torch.nn import functional

from . import attention, margin_losses, pooling, resampling


def _adaptive_avg_pool(
    pool: Callable[..., torch.Tensor], input: torch.Tensor, output_size: Any
) -> torch.Tensor:
    """On a channels-last input, PyTorch's own rewrites its result's strides in place."""
    return pool(input.contiguous(), output_size)


def _instance_norm(
    input: torch.Tensor, running_mean: Any = None, running_var: Any = None, weight: Any = None, bias: Any = None,
    use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5,
) -> torch.Tensor:  # fmt: skip
    """PyTorch's own merges the batch with the channels, which is no view of a channels-last array."""
    is_plain = (
        use_input_stats
        and running_mean is None
        and running_var is None
        and (weight is not None or bias is None)
    )
    if is_plain and input.numel() and math.prod(input.shape[2:]) > 1:
        return functional.group_norm(input, input.shape[1], weight, bias, eps)
    return functional.instance_norm(
        input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    )


def _affine_grid(theta: torch.Tensor, size: Sequence[int], align_corners: bool | None = None) -> torch.Tensor:
    """PyTorch's own cannot be traced if an axis has one element, and its gradient is a product that may be 16-bit."""
    rank = len(size) - 2
    if (
        rank not in (2, 3)
        or theta.shape != (size[0], rank, rank + 1)
        or not theta.is_floating_point()
        or min(size) < 1
    ):
        return functional.affine_grid(theta, list(size), align_corners)  # which raises
    *columns, grid = theta.reshape(size[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for axis, (column, length) in enumerate(zip(columns, size[:1:-1], strict=True)):
        line = torch.arange(1 - length, length, 2, dtype=theta.dtype) / max(length - bool(align_corners), 1)
        grid = grid + column * line.reshape(length, *[1] * (axis + 1))
    return grid


def _lstm(*args: Any, **kwargs: Any) -> Any:
    """Without oneDNN, PyTorch unrolls the steps into products and pointwise operators, as it does for a GRU."""
    # The public flag cannot be set once PyTorch's test helpers are imported.
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return torch.lstm(*args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def _lstm_layer(
    layer: Callable[..., Any], input: torch.Tensor, hidden: Any, *args: Any, **kwargs: Any
) -> Any:
    """Before version 2.13, PyTorch's traced LSTM layer gives its last states an axis too many."""
    outputs, states = layer(input, hidden, *args, **kwargs)
    return outputs, tuple(state.reshape(first.shape) for state, first in zip(states, hidden, strict=True))


if torch.__version__ < "2.13":  # a stand-in would be too late for the shapes that Dynamo sees
    decompositions.one_layer_lstm = partial(_lstm_layer, decompositions.one_layer_lstm)


def _one_hot(tensor: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """A scatter checks the labels' range. PyTorch's own drops that check when it is traced."""
    if num_classes < 0 or tensor.dtype != torch.int64:
        return functional.one_hot(tensor, num_classes)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor.unsqueeze(-1), 1)


def _assign(x: torch.Tensor, index: Any, value: Any) -> None:
    """`x[mask] = value`, with one learned value for all. In PyTorch's gradient a shape depends on the mask."""
    is_mask = (
        isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.shape == x.shape[: index.ndim]
    )
    if is_mask and isinstance(value, torch.Tensor) and value.requires_grad and value.dtype == x.dtype:
        rest = x.shape[index.ndim :]
        leading = max(value.ndim - len(rest), 0)
        if math.prod(value.shape[:leading]) == 1:
            row = value.reshape(value.shape[leading:]).expand(rest)
            x.copy_(torch.where(index.reshape(*index.shape, *[1] * len(rest)), row, x))
            return
    x[index] = value


def _index_fill(input: torch.Tensor, dim: int, index: torch.Tensor, value: Any) -> torch.Tensor:
    """For a learned value, PyTorch's traced gradient counts a repeated index again, or else breaks the graph."""
    if not (isinstance(value, torch.Tensor) and value.requires_grad and not value.ndim):
        return input.index_fill(dim, index, value)
    is_filled = torch.zeros_like(input, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(is_filled, value.to(input.dtype), input)


STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.affine_grid: _affine_grid,
    torch.lstm: _lstm,
    functional.one_hot: _one_hot,
    torch.Tensor.__setitem__: _assign,
    torch.index_fill: _index_fill,
    torch.Tensor.index_fill: _index_fill,
    torch.Tensor.index_fill_: lambda x, *args, **kwargs: x.copy_(_index_fill(x, *args, **kwargs)),
    **attention.STAND_INS,
    **margin_losses.STAND_INS,
    **pooling.STAND_INS,
    functional.interpolate: resampling.interpolate,
    functional.pad: resampling.pad,
    functional.adaptive_avg_pool2d: partial(_adaptive_avg_pool, functional.adaptive_avg_pool2d),
    functional.adaptive_avg_pool3d: partial(_adaptive_avg_pool, functional.adaptive_avg_pool3d),
    functional.instance_norm: _instance_norm,
}
for _mode in "bilinear", "bicubic":
    _operator = getattr(torch.ops.aten, f"upsample_{_mode}2d").default
    STAND_INS[_operator] = partial(resampling.upsample, _mode, _operator)
