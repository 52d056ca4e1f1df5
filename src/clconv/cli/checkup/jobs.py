"""Work that has no algorithms to choose from, each beside the same work in NumPy, in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...blur import gaussian_blur
from ...core.layout import CHANNELS_LAST, Array, Shape
from ...core.window import Window
from ...graph import Graph, ProgramCache, Value
from ...graph.ops.training import MaxPool
from ...ops.indexing import tables
from ...ops.pool.max_gradient import tap_type
from ...runtime.tensor import Tensor
from .records import Family
from .samples import FLOATS

#: Enqueues the work, and gives its results.
Run = Callable[[], Sequence[Tensor]]


class Job(NamedTuple):
    family: Family
    title: str
    #: That of the one input. Its first axis grows on a fast device.
    shape: Shape
    start: Callable[[Tensor], Run]
    reference: Callable[[Array], Sequence[Array]]
    dtypes: tuple[str, ...] = FLOATS
    #: Whether each result must be the reference's, rounded to its type.
    is_exact: bool = False
    #: The multiply-adds for each index of the input's first axis, where they are what takes the time.
    multiply_adds: int = 0


def _as_graph(network: Callable[[Graph, Value], Sequence[Value]], x: Tensor) -> Run:
    def build(g: Graph) -> None:
        for result in network(g, g.input(x.shape, x.dtype)):
            g.output(result)

    return partial(ProgramCache(x.device).program(None, build).run, [x])


def _graph(network: Callable[[Graph, Value], Sequence[Value]]) -> Callable[[Tensor], Run]:
    return partial(_as_graph, network)


def _call(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Run]:
    return lambda x: lambda: [function(x)]


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _quotients(g: Graph, x: Value) -> list[Value]:
    """A division that is not correctly rounded can make the second result 0."""
    whole = g.apply("floor", g.apply("abs", x) * 1024) + 1
    return [x / whole, g.apply("floor", (whole * 3) / whole)]


def _quotients_in_numpy(x: Array) -> list[Array]:
    return [x / (np.floor(abs(x) * 1024) + 1), np.full(x.shape, 3)]


_ROWS = np.arange(0, 3 * 40, 3) % 61
_POSITIONS = np.linspace(0, 62, 100)


def _lookups(g: Graph, x: Value) -> list[Value]:
    padded = g.pad(x, [(0, 0), (0, 0), (2, 1), (1, 3)], "reflect")
    return [g.gather(x, _ROWS, 2), padded, *g.top_k(x, 5, 3)]


def _lookups_in_numpy(x: Array) -> list[Array]:
    order = np.argsort(-x, 3, kind="stable")[..., :5]
    padded = np.pad(x, [(0, 0), (0, 0), (2, 1), (1, 3)], "reflect")
    return [x[:, :, _ROWS], padded, np.take_along_axis(x, order, 3), order]


def _resized_in_numpy(x: Array) -> list[Array]:
    return [x @ np.maximum(1 - abs(np.arange(x.shape[3])[:, None] - _POSITIONS), 0)]


def _pool_gradient(g: Graph, x: Value) -> list[Value]:
    """Sends each maximum back to its place."""
    windows, shape = (Window(2, 2),) * 2, (*x.shape[:2], x.shape[2] // 2, x.shape[3] // 2)
    results: dict[str, Any] = {"output": (shape, x.dtype), "taps": (shape, tap_type(windows))}
    largest, taps = g.add_many(MaxPool(windows, False), {"input": x}, results)
    return [g.add(MaxPool(windows, True), {"gradient": largest, "taps": taps}, x.shape, x.dtype)]


def _pool_gradient_in_numpy(x: Array) -> list[Array]:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // 2, 2, width // 2, 2).swapaxes(3, 4)
    wins = blocks.reshape(*blocks.shape[:4], 4).argmax(4)[..., None] == np.arange(4)
    return [(blocks * wins.reshape(blocks.shape)).swapaxes(3, 4).reshape(x.shape)]


def _blurred(x: Array) -> Array:
    """Under a Gaussian of sigma 1 and radius 3, not normalised, with zeros beyond the borders."""
    taps = np.exp(-0.5 * np.arange(-3, 4) ** 2)
    down = sliding_window_view(np.pad(x, [(3, 3), (3, 3), (0, 0)]), 7, 0) @ taps
    return np.asarray(sliding_window_view(down, 7, 1) @ taps)


def _without_zeros_in_numpy(x: Array) -> list[Array]:
    return [np.where(x == 0, 0, _blurred(x) / np.maximum(_blurred(x != 0), 1e-9))]


def _premultiplied_in_numpy(x: Array) -> list[Array]:
    colour, alpha = x[..., :3], x[..., 3:]
    weight = _blurred(alpha)
    return [np.dstack([_blurred(colour * alpha) / weight, weight / _blurred(np.ones_like(alpha))])]


def _weights(*shape: int) -> Array:
    """Values that float16 holds exactly, and that keep sums near 1."""
    values = np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    return np.asarray(values, np.float16)


_STEM, _BIAS, _BLOCK, _CLASSES = _weights(32, 3, 3, 3), _weights(32), _weights(32, 32, 3, 3), _weights(10, 32)
_NETWORK_MULTIPLY_ADDS = 32 * 32 * _STEM.size + 16 * 16 * _BLOCK.size + _CLASSES.size


def _network(g: Graph, x: Value) -> list[Value]:
    stem, bias, block, classes = (w.astype(x.dtype) for w in (_STEM, _BIAS, _BLOCK, _CLASSES))
    padded = [Window(3, padding=(1, 1))] * 2
    x = g.pool("max", g.apply("relu", g.conv(x, stem, bias, padded)), [Window(2, 2)] * 2)
    x = g.apply("relu", g.conv(x, block, None, padded) + x)
    return [x, g.softmax(g.linear(g.reduce("mean", x, (2, 3), keepdims=False), classes), 1)]


def _network_in_numpy(x: Array) -> list[Array]:
    def conv(x: Array, weight: Array) -> Array:
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return np.asarray(np.einsum("nchwrs,kcrs->nkhw", windows, weight.astype(np.float64), optimize=True))

    x = np.maximum(conv(x, _STEM) + _BIAS[:, None, None], 0).reshape(-1, 32, 16, 2, 16, 2).max((3, 5))
    x = np.maximum(conv(x, _BLOCK) + x, 0)
    return [x, _softmax(x.mean((2, 3)) @ _CLASSES.T)]


_MAPS, _MATRIX, _FLOAT32 = (2, 24, 61, 63), (300, 771), ("float32",)

JOBS = (
    Job(
        Family.pools, "the gradient of a maximum", (2, 24, 30, 34), _graph(_pool_gradient), _pool_gradient_in_numpy,
        _FLOAT32, is_exact=True,
    ),
    Job(
        Family.norms, "layer norm", _MATRIX, _graph(lambda g, x: [g.normalize(x, 1, 1e-5)]),
        lambda x: [(x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)],
    ),
    Job(
        Family.norms, "softmax", _MATRIX, _graph(lambda g, x: [g.softmax(x, 1)]), lambda x: [_softmax(x)], _FLOAT32
    ),
    Job(
        Family.element_wise, "a fused formula", _MATRIX,
        _graph(lambda g, x: [g.where(g.apply("less", x, 0), g.apply("tanh", x), g.apply("silu", x) * 2 + x)]),
        lambda x: [np.where(x < 0, np.tanh(x), 2 * x / (1 + np.exp(-x)) + x)],
    ),
    Job(Family.element_wise, "division", _MATRIX, _graph(_quotients), _quotients_in_numpy, _FLOAT32, is_exact=True),
    Job(
        Family.reductions, "means of columns", _MATRIX, _graph(lambda g, x: [g.reduce("mean", x, 0, keepdims=False)]),
        lambda x: [x.mean(0)],
    ),
    Job(
        Family.reductions, "the largest of all", _MATRIX, _graph(lambda g, x: [g.reduce("max", x)]),
        lambda x: [x.max(keepdims=True)], _FLOAT32, is_exact=True,
    ),
    Job(
        Family.reductions, "sums of rows", _MATRIX, _graph(lambda g, x: [g.reduce("sum", x, 1, keepdims=False)]),
        lambda x: [x.sum(1)], ("int32",), is_exact=True,
    ),
    Job(
        Family.copies, "a reordering", _MAPS, _call(lambda x: x.transpose(CHANNELS_LAST)[:, ::-1].reshape(-1)),
        lambda x: [x.transpose(CHANNELS_LAST)[:, ::-1].reshape(-1)], is_exact=True,
    ),
    Job(
        Family.copies, "a conversion to float16", _MAPS, _call(lambda x: x.astype(np.float16)), lambda x: [x],
        _FLOAT32, is_exact=True,
    ),
    Job(
        Family.indexing, "a linear resize", _MAPS,
        _graph(lambda g, x: [g.resample(x, {3: tables.linear(_POSITIONS, x.shape[3])})]), _resized_in_numpy,
    ),
    Job(Family.indexing, "gather, pad and top-k", _MAPS, _graph(_lookups), _lookups_in_numpy, _FLOAT32, is_exact=True),
    Job(
        Family.blurs, "Gaussian with nodata", (125, 200, 3), _call(lambda x: gaussian_blur(x, 1, nodata=0)),
        _without_zeros_in_numpy, ("uint8",),
    ),
    Job(
        Family.blurs, "Gaussian with alpha", (125, 200, 4), _call(lambda x: gaussian_blur(x, 1, premultiply=True)),
        _premultiplied_in_numpy, ("uint8",),
    ),
    Job(
        Family.network, "a small residual network", (4, 3, 32, 32), _graph(_network), _network_in_numpy,
        multiply_adds=_NETWORK_MULTIPLY_ADDS,
    ),
)  # fmt: skip
