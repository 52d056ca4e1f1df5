"""A few problems of each family that has algorithms. Their sizes are odd, so that tiles overhang."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ...blur import problems_of_blur
from ...core.element_types import FLOAT32
from ...core.layout import CHANNELS_LAST, DType, Layout, Shape, channels_last
from ...core.problem import Problem
from ...core.window import Window
from ...filtering.filters import Dense
from ...ops.attention.gradient.problem import AttentionGradientProblem
from ...ops.attention.problem import AttentionProblem
from ...ops.conv.problem import ConvProblem
from ...ops.conv.transposed.problem import TransposedProblem
from ...ops.conv.weight_gradient.problem import WeightGradientProblem
from ...ops.filter.fft.problem import SpectralProblem
from ...ops.filter.rank.problem import RankProblem
from ...ops.matmul.problem import MatmulProblem
from ...ops.norm.problem import NormProblem
from ...ops.pool.problem import PoolProblem, pooled_size
from ...runtime.device import Device
from ..layers import Layer
from ..workloads import layer_problem
from .records import Family

FLOATS = "float32", "float16"


class Sample(NamedTuple):
    family: Family
    title: str
    #: Takes the device, the element type, and the factor by which to enlarge the batch or the image.
    problem: Callable[[Device, DType, int], Problem]
    dtypes: tuple[str, ...] = FLOATS
    #: False for a sample that serves only the algorithms which take none of those before it.
    runs_default: bool = True
    #: Whether it serves algorithms other than its default.
    runs_others: bool = True


def _layer(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1, side: int = 29) -> Layer:
    padding = (taps - 1) // 2
    return Layer("", 2, inputs, side, side + 2, outputs, taps, taps, stride, padding, padding, 1, groups)


_3X3, _1X1, _STRIDED = _layer(64, 64, 3), _layer(96, 160, 1), _layer(32, 64, 4, stride=2, side=42)
_STEM, _DEPTHWISE = _layer(3, 32, 7, stride=2, side=93), _layer(96, 96, 3, groups=96, side=45)
_STRIDED_DEPTHWISE = _layer(96, 96, 3, stride=2, groups=96, side=45)
_FEW_CHANNELS = _layer(3, 3, 5, side=125)
_GROUPED = _layer(96, 96, 3, groups=12)
_TINY = _layer(64, 64, 3, side=5)
_VOLUME = _layer(32, 32, 3, side=13)._replace(depth=7, kernel_d=3, pad_d=1, rank=3)


def _forward(
    layer: Layer, device: Device, dtype: DType, scale: int, precision: str = "highest"
) -> ConvProblem:
    return layer_problem(layer._replace(batch=layer.batch * scale), device, dtype, precision)


def _transposed(layer: Layer, device: Device, dtype: DType, scale: int) -> TransposedProblem:
    """That which undoes the layer's shape, and is the gradient of its input."""
    conv = _forward(layer, device, dtype, scale)
    return TransposedProblem(
        conv.output, conv.weight, conv.input, conv.windows, conv.groups, weights_change=True
    )


def _weight_gradient(layer: Layer, device: Device, dtype: DType, scale: int) -> WeightGradientProblem:
    conv = _forward(layer, device, dtype, scale)
    output = Layout.dense(layer.weight_shape, dtype, channels_last(layer.rank + 2))
    return WeightGradientProblem(conv.input, conv.output, output, conv.windows, conv.groups)


def _matmul(device: Device, dtype: DType, scale: int, rows: int = 200) -> MatmulProblem:
    shapes = (rows, 136), (136, 168), (rows, 168)
    left, right, output = (Layout.dense((3 * scale, *shape), dtype) for shape in shapes)
    return MatmulProblem(left, right, output)


def _attention(has_extras: bool, device: Device, dtype: DType, scale: int) -> AttentionProblem:
    """The heads lie as a projection leaves them."""
    stack, queries, keys = (scale, 3), 197, 211
    query, key = (Layout.dense((*stack, rows, 64), dtype, (0, 2, 1, 3)) for rows in (queries, keys))
    plain = AttentionProblem(query, key, key, query, scale=1 / 8)
    bias, mask = (Layout.dense((*stack, queries, keys), kind) for kind in (dtype, np.dtype(bool)))
    return replace(plain, bias=bias, mask=mask, is_causal=True).for_checking() if has_extras else plain


def _attention_gradient(device: Device, dtype: DType, scale: int) -> AttentionGradientProblem:
    return AttentionGradientProblem.of(_attention(False, device, dtype, scale))


def _pool(
    kind: Literal["max", "avg"], order: tuple[int, ...] | None, device: Device, dtype: DType, scale: int
) -> PoolProblem:
    shape, windows = (2 * scale, 48, 61, 63), (Window(3, 2, 1, (1, 1)),) * 2
    pooled = *shape[:2], *pooled_size(windows, shape[2:], ceil_mode=False)
    return PoolProblem(kind, Layout.dense(shape, dtype, order), Layout.dense(pooled, dtype, order), windows)


def _batch_norm(device: Device, dtype: DType, scale: int) -> Problem:
    x, term = Layout.dense((2 * scale, 48, 61, 63), dtype, CHANNELS_LAST), Layout.dense((48,), FLOAT32)
    return NormProblem(x, x, term, term, term, term).for_tuning()  # its eps keeps random variances positive


def _image(dtype: DType, scale: int) -> Layout:
    return Layout.dense((251 * scale, 400, 3), dtype)


def _blur(
    device: Device, dtype: DType, scale: int, sigma: float | None = None, box: int | None = None
) -> Problem:
    [problem] = problems_of_blur(_image(dtype, scale), device, sigma=sigma, box_radius=box)
    return problem


def _dense_filter(device: Device, dtype: DType, scale: int) -> Problem:
    weights, image = np.random.default_rng(0).dirichlet(np.ones(25)).reshape(5, 5, 1), _image(dtype, scale)
    [problem] = Dense.of(weights, (0, 0, 0), ("reflect",) * 3, 0.0).problems(image, image, device)
    return problem


def _correlation(shape: Shape, window: Shape, device: Device, dtype: DType, scale: int) -> SpectralProblem:
    x = Layout.dense((shape[0] * scale, *shape[1:]), dtype)
    before = tuple(size // 2 for size in window)
    return SpectralProblem(x, Layout.dense(window, dtype), x, tuple(range(len(shape))), before)


def _rank(side: int, rank: int, device: Device, dtype: DType, scale: int) -> RankProblem:
    window, before = (1, 1, side, side), (0, 0, side // 2, side // 2)
    shape = 1, 1, 131 * scale, 400, 1
    return RankProblem(shape, dtype, window, before, ("reflect",) * 4, bytes(dtype.itemsize), rank)


def _non_flat_dilation(device: Device, dtype: DType, scale: int) -> RankProblem:
    return replace(_rank(3, 8, device, dtype, scale), heights=np.arange(9.0).tobytes())


def _with_residual(device: Device, dtype: DType, scale: int) -> ConvProblem:
    conv = _forward(_1X1, device, dtype, scale)
    return replace(conv, residual=conv.output)


def _unscaled(
    problem: Callable[[Device, DType, int], Problem], device: Device, dtype: DType, _: int
) -> Problem:
    return problem(device, dtype, 1)


_spare = partial(Sample, runs_default=False)
_PICTURES = "uint8", "float32"

#: The first sample of a family gives the speed in the summary.
SAMPLES = (
    Sample(Family.convolution, "3x3", partial(_forward, _3X3)),
    Sample(Family.convolution, "1x1 with a residual", _with_residual),
    Sample(Family.convolution, "7x7 at stride 2", partial(_forward, _STEM)),
    _spare(Family.convolution, "5x5 of three channels", partial(_forward, _FEW_CHANNELS)),
    _spare(Family.convolution, "3x3 as TF32", partial(_forward, _3X3, precision="high"), ("float32",)),
    Sample(Family.convolution, "1x1", partial(_forward, _1X1), ("float64", "bfloat16"), runs_others=False),
    _spare(Family.convolution, "3x3 on few pixels", partial(_unscaled, partial(_forward, _TINY))),
    Sample(Family.convolution, "3x3x3", partial(_forward, _VOLUME), runs_others=False),
    _spare(Family.convolution, "3x3 in groups of 8", partial(_forward, _GROUPED), ("float16",)),
    Sample(Family.depthwise, "3x3", partial(_forward, _DEPTHWISE)),
    Sample(Family.transposed, "4x4 at stride 2", partial(_transposed, _STRIDED)),
    Sample(Family.input_gradient, "3x3", partial(_transposed, _3X3)),
    Sample(Family.input_gradient, "depthwise 3x3", partial(_transposed, _DEPTHWISE)),
    _spare(Family.input_gradient, "depthwise 3x3 at stride 2", partial(_transposed, _STRIDED_DEPTHWISE)),
    _spare(Family.input_gradient, "5x5 of three channels", partial(_transposed, _FEW_CHANNELS), ("float32",)),
    _spare(Family.input_gradient, "3x3 on few pixels", partial(_unscaled, partial(_transposed, _TINY))),
    _spare(Family.input_gradient, "3x3 in groups of 8", partial(_transposed, _GROUPED), ("float16",)),
    Sample(Family.weight_gradient, "3x3", partial(_weight_gradient, _3X3)),
    Sample(Family.weight_gradient, "depthwise 3x3", partial(_weight_gradient, _DEPTHWISE)),
    Sample(Family.weight_gradient, "3x3x3", partial(_weight_gradient, _VOLUME), runs_others=False),
    Sample(Family.matmul, "a stack of matrices", _matmul),
    _spare(Family.matmul, "vectors by matrices", partial(_matmul, rows=1)),
    Sample(Family.attention, "heads of 64", partial(_attention, False)),
    Sample(Family.attention, "causal, with a bias and a mask", partial(_attention, True), ("float16",)),
    Sample(Family.attention, "the gradients of heads of 64", _attention_gradient, ("float16",)),
    Sample(Family.pools, "3x3 maximum", partial(_pool, "max", CHANNELS_LAST), runs_others=False),
    Sample(Family.pools, "3x3 mean, channels first", partial(_pool, "avg", None), ("float32",)),
    Sample(Family.norms, "batch norm", _batch_norm),
    Sample(Family.blurs, "Gaussian of sigma 1", partial(_blur, sigma=1), _PICTURES),
    Sample(Family.blurs, "box of radius 25", partial(_blur, box=25), _PICTURES),
    Sample(Family.dense_filters, "5x5", _dense_filter, _PICTURES),
    Sample(Family.fft, "31x33 on an image", partial(_correlation, (251, 400), (31, 33)), ("float32",)),
    Sample(Family.fft, "301 taps on a signal", partial(_correlation, (50_001,), (301,)), ("float32",)),
    Sample(Family.ranks, "5x5 median", partial(_rank, 5, 12), _PICTURES),
    Sample(Family.ranks, "9x9 maximum", partial(_rank, 9, 80), ("uint8",)),
    _spare(Family.ranks, "3x3 non-flat dilation", _non_flat_dilation, ("uint8",)),
)
