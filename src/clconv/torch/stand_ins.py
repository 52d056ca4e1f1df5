"""What stands in for some of PyTorch's functions during capture, where its own would trace to a poor graph."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from . import resampling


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


STAND_INS: dict[Any, Callable[..., torch.Tensor]] = {
    functional.interpolate: resampling.interpolate,
    functional.pad: resampling.pad,
    functional.adaptive_avg_pool2d: partial(_adaptive_avg_pool, functional.adaptive_avg_pool2d),
    functional.adaptive_avg_pool3d: partial(_adaptive_avg_pool, functional.adaptive_avg_pool3d),
    functional.instance_norm: _instance_norm,
}
