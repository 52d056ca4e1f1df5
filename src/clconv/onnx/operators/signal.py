"""Fourier transforms and their windows"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.ops.fourier import Fourier, Frames
from ...ops.fft.stages import LONGEST
from ..files import TYPES, type_name
from .reductions import wide
from .registry import Known, Objection, Sized, axis_of, operator, whole_numbers

_LIMIT = "Up to 2²⁶ points."


def _length_fault(name: str, given: Array, least: int = 1) -> str | None:
    if given.size == 1 and least <= given.item() <= LONGEST:
        return None
    found = given.item() if given.size == 1 else f"of shape {given.shape}"
    return f"{name} must be one number from {least} to {LONGEST:,}, not {found}"


def _length(name: str, given: Array, least: int = 1) -> int:
    if fault := _length_fault(name, given, least):
        raise ArgumentError(fault)
    length: int = given.item()
    return length


def _lengths_at(least: int = 1, **places: int) -> Objection:
    """Objects to those of these inputs that are constants out of range, and to an unknown type of output."""

    def objection(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
        if (number := attributes.get("output_datatype", 1)) not in TYPES:
            return f"output_datatype={type_name(number)}"
        given = ((name, constants[place]) for name, place in places.items() if place in constants)
        return next(filter(None, (_length_fault(name, array, least) for name, array in given)), None)

    return objection


def _transformed(g: Graph, op: Fourier, x: Value, window: Value | None = None) -> Value:
    if not is_float(x.dtype):
        raise ArgumentTypeError(f"it takes floats, not {x.dtype}")
    if x.shape[-1] not in (1, 2):
        raise ArgumentError("the last axis must hold a real part, or a real and an imaginary one")
    if not 1 <= op.length <= LONGEST:
        raise ArgumentError(f"a transform has from 1 to {LONGEST:,} points, not {op.length}")
    shape, signal = op.result_shape(x.shape), wide(g, x)
    if not x.size:
        return g.full(shape, 0, x.dtype)
    inputs = {"input": signal, "window": None if window is None else g.cast(window, signal.dtype)}
    return g.cast(g.add(op, inputs, shape, signal.dtype), x.dtype)


@operator("DFT", objection=_lengths_at(dft_length=1), limit=_LIMIT)
def dft(
    g: Graph, input: Value, dft_length: Sized | None = None, axis: Known | None = None, *,
    inverse: Literal[0, 1] = 0, onesided: Literal[0, 1] = 0, opset: int,
) -> Value:  # fmt: skip
    along = axis_of((1 if opset < 20 else -2) if axis is None else int(axis.item()), input.ndim)
    if along == input.ndim - 1:
        raise ArgumentError("the last axis holds the parts of a number, and cannot be transformed")
    if onesided and input.shape[-1] != (2 if inverse else 1):
        raise ArgumentError("onesided needs a real input, or for the inverse a complex one")
    if dft_length is not None:
        (length,) = whole_numbers(dft_length)
    else:
        length = 2 * (input.shape[along] - 1) if inverse and onesided else input.shape[along]
    return _transformed(g, Fourier(along, length, bool(inverse), bool(onesided)), input)


@operator("STFT", objection=_lengths_at(frame_step=1, frame_length=3), limit=_LIMIT)
def stft(
    g: Graph, signal: Value, frame_step: Known, window: Value | None = None, frame_length: Known | None = None, *,
    onesided: Literal[0, 1] = 1,
) -> Value:  # fmt: skip
    if signal.ndim == 2:  # PyTorch exports a real signal so, and onnxruntime takes it
        signal = g.reshape(signal, (*signal.shape, 1))
    if signal.ndim != 3 or (window is not None and window.ndim != 1):
        raise ArgumentError("it needs a signal of shape (batch, samples, 1 or 2), and a window with one axis")
    step, samples = _length("frame_step", frame_step), signal.shape[1]
    length = samples if window is None else window.shape[0]
    if frame_length is not None:
        length = _length("frame_length", frame_length)
    if window is not None and window.shape[0] != length:
        raise ArgumentError(f"frame_length is {length}, but the window has {window.shape[0]} points")
    if length > samples:
        raise ArgumentError(f"a frame of {length} is longer than the signal; pad the signal")
    (batch, _, parts), count = signal.shape, (samples - length) // step + 1
    # Widened first, since the frames would be a larger array to convert.
    given = wide(g, signal)
    frames = g.add(
        Frames(1, count, length, step), {"input": given}, (batch, count, length, parts), given.dtype
    )
    spectra = _transformed(g, Fourier(2, length, False, bool(onesided) and parts == 1), frames, window)
    kept = length // 2 + 1 if onesided else length
    return g.cast(g.slice(spectra, [slice(None), slice(None), slice(kept)]), signal.dtype)


def _cosine_window(
    g: Graph, size: Array, terms: Sequence[float], periodic: int, output_datatype: int
) -> Value:
    """The sum over k of terms[k] * cos(2 pi k n / period)."""
    count = _length("size", size, 0)
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    total = sum(term * np.cos(k * angles) for k, term in enumerate(terms))
    return g.constant(np.asarray(total).astype(TYPES[output_datatype]))


@operator("HannWindow", objection=_lengths_at(0, size=0))
def hann_window(g: Graph, size: Known, *, periodic: int = 1, output_datatype: int = 1) -> Value:
    return _cosine_window(g, size, (0.5, -0.5), periodic, output_datatype)


@operator("HammingWindow", objection=_lengths_at(0, size=0))
def hamming_window(
    g: Graph, size: Known, *, periodic: int = 1, output_datatype: int = 1, alpha: float = 0.54, beta: float = 0.46,
    opset: int,
) -> Value:  # fmt: skip
    return _cosine_window(
        g, size, (25 / 46, -21 / 46) if opset < 29 else (alpha, -beta), periodic, output_datatype
    )


@operator("BlackmanWindow", objection=_lengths_at(0, size=0))
def blackman_window(g: Graph, size: Known, *, periodic: int = 1, output_datatype: int = 1) -> Value:
    return _cosine_window(g, size, (0.42, -0.5, 0.08), periodic, output_datatype)


@operator("MelWeightMatrix", objection=_lengths_at(num_mel_bins=0, dft_length=1, sample_rate=2))
def mel_weight_matrix(
    g: Graph, num_mel_bins: Known, dft_length: Known, sample_rate: Known, lower_edge_hertz: Known,
    upper_edge_hertz: Known, *, output_datatype: int = 1,
) -> Value:  # fmt: skip
    """A triangle for each band. As in onnxruntime, corners lie on whole bins, and end a step below the upper edge."""
    bands, length = int(_length("num_mel_bins", num_mel_bins)), int(_length("dft_length", dft_length))
    rate, rows = int(_length("sample_rate", sample_rate)), length // 2 + 1
    edges = np.array([lower_edge_hertz.item(), upper_edge_hertz.item()], np.float64)
    if not (0 <= edges[0] <= edges[1] and edges[1] * (length + 1) // rate < rows):
        raise ArgumentError(
            f"the edges {edges.tolist()} must rise from 0 to at most half of the sample rate, {rate}"
        )
    if rows * bands > LONGEST:
        raise ArgumentError(f"a matrix of {rows:,} by {bands:,} is past the limit of {LONGEST:,} elements")
    low, high = 2595 * np.log10(1 + edges / 700)
    mels = low + (high - low) / (bands + 2) * np.arange(bands + 2)
    corners = np.floor(700 * (10 ** (mels / 2595) - 1) * (length + 1) / rate)
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(rows)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return g.constant(np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(TYPES[output_datatype]))
