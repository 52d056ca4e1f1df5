"""Stand-ins for the max pools that the engine's own cannot serve: of integers with indices, or with uneven windows.

They select each window's elements and take the maximum, which PyTorch differentiates.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..core.layout import Array
from ..ops.indexing.tables import adaptive_windows
from .rules.geometry import given_windows


def _maxima(x: torch.Tensor, windows: Sequence[Array]) -> tuple[torch.Tensor, torch.Tensor]:
    """The maxima, and their flat indices. `windows` has the places (outputs, taps) along each pooled axis.

    A window may repeat an element, to fill its row.
    """
    rank, flat = len(windows), x.new_zeros((), dtype=torch.int64)
    for axis, places in enumerate(windows):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = places.shape
        flat = flat * x.shape[axis - rank] + torch.tensor(places.tolist()).reshape(shape)
    flat, pixels = flat.flatten(rank), x.flatten(-rank)
    taps = pixels.detach()[..., flat].argmax(-1, keepdim=True)
    indices = flat.expand(*taps.shape[:-1], -1).gather(-1, taps).squeeze(-1)
    return pixels.gather(-1, indices.flatten(-rank)).reshape(indices.shape), indices


def _max_pool_with_indices(
    rank: int, pool: Callable[..., Any], input: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False, return_indices: bool = True,
) -> tuple[torch.Tensor, torch.Tensor]:  # fmt: skip
    result: tuple[torch.Tensor, torch.Tensor] = pool(
        input, kernel_size, stride or [], padding, dilation, ceil_mode
    )
    if input.is_floating_point():
        return result
    shape, windows = result[0].shape, []
    for axis, window in enumerate(given_windows(rank, kernel_size, stride, padding, dilation), -rank):
        places, length = window.positions(shape[axis]), input.shape[axis]
        first = np.where(places >= 0, places, length).min(1, keepdims=True)
        windows.append(np.where((places >= 0) & (places < length), places, first))
    return _maxima(input, windows)


def _adaptive_max_pool(
    rank: int, gives_indices: bool, pool: Callable[..., Any], input: torch.Tensor, output_size: Any,
    return_indices: bool = False,
) -> Any:  # fmt: skip
    result = pool(input, output_size)
    lengths = list(
        zip(input.shape[-rank:], (result[0] if gives_indices else result).shape[-rank:], strict=True)
    )
    if not math.prod(map(math.prod, lengths)) or not any(n % count for n, count in lengths):
        return result
    windows = [adaptive_windows(length, count) for length, count in lengths]
    maxima, indices = _maxima(input, [np.where(places < 0, places[:, :1], places) for places in windows])
    return (maxima, indices) if gives_indices else maxima


STAND_INS: dict[Any, Callable[..., Any]] = {}
for _rank in 1, 2, 3:
    _pool = getattr(functional, f"max_pool{_rank}d_with_indices")
    STAND_INS[_pool] = partial(_max_pool_with_indices, _rank, _pool)
    for _suffix in "", "_with_indices":
        _pool = getattr(functional, f"adaptive_max_pool{_rank}d{_suffix}")
        STAND_INS[_pool] = partial(_adaptive_max_pool, _rank, bool(_suffix), _pool)
for _rank in 2, 3:  # outside a module
    _pool = getattr(torch.ops.aten, f"max_pool{_rank}d_with_indices").default
    STAND_INS[_pool] = partial(_max_pool_with_indices, _rank, _pool)
    _pool = getattr(torch.ops.aten, f"adaptive_max_pool{_rank}d").default
    STAND_INS[_pool] = partial(_adaptive_max_pool, _rank, True, _pool)
