"""The blocks of well-known convolutional networks, as functions of a graph and its input."""

import numpy as np

from clconv.core.window import Window
from graphs import normal


def layer(g, x, filters, size=1, *, groups=1, stride=1, seed=0, activation="relu"):
    rank, channels = x.ndim - 2, x.shape[1] // groups
    weight = normal(filters, channels, *[size] * rank, seed=seed) * np.float32(
        (channels * size**rank) ** -0.5
    )
    windows = [Window(size, stride, padding=(size // 2, size // 2))] * rank
    y = g.conv(x, weight, normal(filters, seed=seed) / 4, windows, groups)
    return g.apply(activation, y) if activation else y


def depthwise(g, x, **settings):
    return layer(g, x, x.shape[1], 3, groups=x.shape[1], activation=None, **settings)


def norm(g, x, seed=0):
    mean, variance, scale, shift = (normal(x.shape[1], seed=seed + index) for index in range(4))
    return g.batch_norm(x, mean / 2, variance**2 + 0.5, scale, shift / 2, 1e-5)


def split(g, x, parts):
    width = x.shape[1] // parts
    return [g.slice(x, [slice(None), slice(i * width, (i + 1) * width)]) for i in range(parts)]


def shuffle(g, x, groups=2):
    parts = g.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return g.reshape(g.transpose(parts, (0, 2, 1, *range(3, parts.ndim))), x.shape)


def pool(g, x, kind="avg"):
    return g.pool(kind, x, [Window(3, padding=(1, 1))] * (x.ndim - 2))


def dense_block(g, x, layers=3, growth=8):
    """DenseNet's, with a transition."""
    parts = [layer(g, x, 16)]
    for seed in range(layers):
        parts.append(
            layer(g, g.apply("relu", norm(g, g.concat(parts, 1))), growth, seed=seed, activation=None)
        )
    return layer(g, g.apply("relu", norm(g, g.concat(parts, 1))), 8)


def c2f(g, x):
    """YOLOv8's."""
    parts = split(g, layer(g, x, 16), 2)
    return layer(g, g.concat([*parts, layer(g, parts[1], 8) + parts[1]], 1), 8)


def cross_stage(g, x, kept=0):
    """CSPNet's: one half of the channels passes by."""
    parts = split(g, layer(g, x, 16), 2)
    return layer(g, g.concat([parts[kept], layer(g, parts[1 - kept], 8)], 1), 8)


def shuffle_stage(g, x, half=14):
    """ShuffleNetV2's first unit of a stage, a plain one, and the first of the next stage."""
    x = shuffle(g, g.concat([layer(g, x, half), layer(g, x, half, seed=1)], 1))
    kept, other = split(g, x, 2)
    x = shuffle(g, g.concat([kept, layer(g, depthwise(g, layer(g, other, half)), half)], 1))
    return g.concat([layer(g, depthwise(g, x, stride=2), 8), layer(g, x, 8, stride=2)], 1)


def res2net(g, x, width=13):
    first, second, last = split(g, layer(g, x, 3 * width), 3)
    first = layer(g, first, width, 3)
    return layer(g, g.concat([first, layer(g, first + second, width, 3, seed=1), last], 1), 8)


def excited(g, x, squeezed=3):
    gate = layer(g, g.reduce("mean", x, range(2, x.ndim)), squeezed)
    return x * layer(g, gate, x.shape[1], activation="sigmoid")


def squeeze_and_excite(g, x, width=16):
    return layer(g, excited(g, layer(g, x, width)), 8, activation=None)


def instance_norm(g, x):
    y = g.normalize(layer(g, x, 16, activation=None), range(2, x.ndim), 1e-5)
    scale, shift = (normal(16, *[1] * (x.ndim - 2), seed=seed) for seed in range(2))
    return layer(g, g.apply("prelu", y * scale - shift, 0.1), 8)


def group_norm(g, x, groups=4):
    parts = g.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = g.reshape(g.normalize(parts, range(2, parts.ndim), 1e-5), x.shape)
    return g.apply("silu", y * normal(x.shape[1], *[1] * (x.ndim - 2)) + 1)


def decoder(g, x, width=13):
    """A U-Net's, of an odd width."""
    x, up = layer(g, x, width), normal(width, width, *[1] * (x.ndim - 2)) / 4
    y = g.conv_transpose(pool(g, x, "max"), up, normal(width), [Window()] * (x.ndim - 2))
    return layer(g, norm(g, g.concat([x, y], 1)), 8)
