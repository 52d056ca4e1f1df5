"""Adds a Go network to a graph."""

import numpy as np

from ..core.window import Window
from ..graph import Graph, Value
from .features import symmetry_table
from .weights import EluWeights, Layer, ZeroWeights


def evaluation(g: Graph, weights: ZeroWeights | EluWeights, planes: Value, symmetries: range) -> list[Value]:
    """The policy, if the network has one, and the win rate, each averaged over the symmetries."""
    (batch, channels, size, _), count = planes.shape, len(symmetries)
    table, is_turned = symmetry_table(size)[symmetries], symmetries != range(1)
    x = planes
    if is_turned:
        g.label = "symmetries"
        views = g.gather(g.reshape(planes, (batch, channels, size * size)), table.astype(np.int32), 2)
        x = g.reshape(g.transpose(views, (0, 2, 1, 3)), (batch * count, channels, size, size))
    policy, value = _zero(g, weights, x) if isinstance(weights, ZeroWeights) else (None, _elu(g, weights, x))

    win_rate = g.reduce(
        "mean", g.reshape((1 + g.apply("tanh", value)) / 2, (batch, count)), 1, keepdims=False
    )
    if isinstance(weights, ZeroWeights) and weights.rates_black:
        white_moves = g.slice(planes, [slice(None), slice(channels - 1, None), slice(1), slice(1)])
        win_rate = g.where(g.apply("greater", g.reshape(white_moves, (batch,)), 0.5), 1 - win_rate, win_rate)
    if policy is None:
        return [win_rate]
    if is_turned:
        moves = size * size + 1
        back = (
            np.column_stack([np.argsort(table), np.full(count, moves - 1)])
            + np.arange(count)[:, None] * moves
        )
        turned_back = g.gather(g.reshape(policy, (batch, count * moves)), back.astype(np.int32), 1)
        policy = g.reduce("mean", turned_back, 1, keepdims=False)
    return [policy, win_rate]


def _zero(g: Graph, weights: ZeroWeights, x: Value) -> tuple[Value, Value]:
    x = g.apply("relu", _convolve(g, "input", x, weights.stem))
    for number, (first, second) in enumerate(weights.blocks, 1):
        inner = g.apply("relu", _convolve(g, f"block {number}a", x, first))
        x = g.apply("relu", _convolve(g, f"block {number}b", inner, second) + x)
    policy = _linear(g, g.apply("relu", _convolve(g, "policy", x, weights.policy[0])), weights.policy[1])
    policy = g.softmax(policy, 1)
    hidden = _linear(g, g.apply("relu", _convolve(g, "value", x, weights.value[0])), weights.value[1])
    return policy, _linear(g, g.apply("relu", hidden), weights.value[2])


def _elu(g: Graph, weights: EluWeights, x: Value) -> Value:
    for number, layer in enumerate(weights.convolutions, 1):
        x = g.apply("elu", _convolve(g, f"convolution {number}", x, layer))
    g.label = "value"
    return _linear(g, g.apply("elu", _linear(g, x, weights.value[0])), weights.value[1])


def _convolve(g: Graph, label: str, x: Value, layer: Layer) -> Value:
    g.label = label
    windows = [Window(taps, padding=(taps // 2, taps // 2)) for taps in layer.weight.shape[2:]]
    y = g.conv(x, layer.weight, layer.bias, windows)
    return y if layer.scale is None else g.apply("mul", y, layer.scale[:, None, None])


def _linear(g: Graph, x: Value, layer: Layer) -> Value:
    return g.linear(g.reshape(x, (x.shape[0], layer.weight.shape[1])), layer.weight, layer.bias)
