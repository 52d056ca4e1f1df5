"""Interpolation and padding as one operator, which applies a table along each axis.

Left to itself, PyTorch's tracer turns these into indexing and scattering, in ways that vary by version.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..core.errors import UnsupportedError
from ..ops.indexing import tables
from ..ops.indexing.tables import PadMode, Taps

_PAD_MODES: dict[str, PadMode] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_LINEAR_MODES = "linear", "bilinear", "trilinear"


@torch.library.custom_op("clconv::resample", mutates_args=())
def _resample(x: torch.Tensor, how: str, shape: Sequence[int], is_transposed: bool) -> torch.Tensor:
    raise NotImplementedError("clconv::resample exists only in captured graphs")


@_resample.register_fake
def _(x: torch.Tensor, how: str, shape: Sequence[int], is_transposed: bool) -> torch.Tensor:
    return x.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.reverse = inputs[1], list(inputs[0].shape), not inputs[3]


_resample.register_autograd(
    lambda ctx, gradient: (_resample(gradient, *ctx.reverse), None, None, None), setup_context=_remember
)


def interpolate(
    input: torch.Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> torch.Tensor:  # fmt: skip
    # This checks the arguments and finds the shape. Nothing reads its result, so it never reaches the device.
    shape = functional.interpolate(
        input.detach(), size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    ).shape
    is_scaled = scale_factor is not None and not recompute_scale_factor
    scales = np.broadcast_to(np.asarray(scale_factor, float), input.ndim - 2).tolist() if is_scaled else []
    result: torch.Tensor = _resample(
        input, interpolation(mode, scales, align_corners, antialias), shape, False
    )
    return result


def upsample(
    mode: str, operator: Any, x: torch.Tensor, size: Sequence[int], align_corners: bool, *scales: float | None
) -> torch.Tensor:
    """ATen's own operator, outside a module. Its decomposition rounds 8-bit pixels otherwise than its kernel."""
    if x.dtype != torch.uint8:
        return operator(x, size, align_corners, *scales)  # type: ignore[no-any-return]
    how = interpolation(mode, scales, align_corners, antialias=False)
    return _resample(x, how, [*x.shape[:2], *size], False)  # type: ignore[no-any-return]


def pad(
    input: torch.Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> torch.Tensor:
    if mode not in _PAD_MODES or min(pad) < 0:
        return functional.pad(input, pad, mode, value)
    shape = functional.pad(input.detach(), pad, mode, value).shape
    result: torch.Tensor = _resample(input, padding(mode, pad), shape, False)
    return result


def interpolation(
    mode: str, scales: Sequence[float | None], align_corners: bool | None, antialias: bool
) -> str:
    """The operator's argument `how`. An axis without a scale gets the ratio of its lengths."""
    how = {"mode": mode, "scales": list(scales), "align_corners": align_corners, "antialias": bool(antialias)}
    return json.dumps(how)


def padding(mode: str, widths: Sequence[int]) -> str:
    """The operator's argument `how`. The widths start with the last axis, as PyTorch's do."""
    return json.dumps({"mode": mode, "pad": list(map(int, widths))})


def tables_for(how: str, before: Sequence[int], after: Sequence[int], is_double: bool) -> dict[int, Taps]:
    """The table for each axis that takes an array of shape `before` to one of shape `after`."""
    settings, rank = json.loads(how), len(before)
    if "pad" not in settings:
        return {axis: _probed(settings, axis, before, after, is_double) for axis in range(2, rank)}
    widths = zip(range(rank - 1, -1, -1), settings["pad"][::2], settings["pad"][1::2], strict=False)
    return {
        axis: tables.padding(before[axis], first, last, _PAD_MODES[settings["mode"]])
        for axis, first, last in widths
    }


def _probed(
    settings: dict[str, Any], axis: int, before: Sequence[int], after: Sequence[int], is_double: bool
) -> Taps:
    """Asks PyTorch for its weights along one axis, so that every mode rounds its positions just as PyTorch's does.

    Each channel of the probe is a train of impulses, too far apart for one output to see two. So each output of a
    channel is a single weight.
    """
    length, outputs, scale = before[axis], after[axis], dict(enumerate(settings["scales"], 2)).get(axis)
    period = min(length, 8 * math.ceil(length / outputs) + 8)
    combs = np.arange(length) % period == np.arange(period)[:, None]
    probe = torch.tensor(combs, dtype=torch.float64 if is_double else torch.float32)[None, :, None]
    target: dict[str, Any] = {"scale_factor": (1.0, scale)} if scale else {"size": (1, outputs)}
    mode = "bilinear" if settings["mode"] in _LINEAR_MODES else settings["mode"]
    options = {name: settings[name] for name in ("align_corners", "antialias")}
    weights = functional.interpolate(probe, mode=mode, **target, **options)[0, :, 0].numpy().T
    if len(weights) != outputs:
        raise UnsupportedError(f"with a scale, {scale}, that does not take a length of {length} to {outputs}")

    firsts = np.clip(
        (2 * np.arange(outputs) + 1) * length // (2 * outputs) - period // 2, 0, length - period
    )[:, None]
    indices = firsts + (np.arange(period) - firsts) % period
    used = np.argsort(weights == 0, axis=1, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
    indices, weights = (np.take_along_axis(table, used, 1) for table in (indices, weights))
    is_copy = weights.shape[1] == 1 and (weights == 1).all()
    return Taps(indices) if is_copy else Taps(np.where(weights == 0, -1, indices), weights)
