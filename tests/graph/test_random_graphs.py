"""Random graphs give on the device, after every pass, what NumPy gives when their inputs are constants."""

import random

import numpy as np
import pytest

import blocks
from clconv.core.element_types import FLOAT16, FLOAT32
from clconv.graph import Graph, ProgramCache
from clconv.ops.indexing import tables
from graphs import ReferenceGraph, normal, on_each_kind
from hard_data import KINDS, draw

LENGTHS = 1, 2, 3, 4, 5, 8, 12, 16, 19, 32


class RandomGraph:
    def __init__(self, g, seed, folds, noise=None):
        """`noise`, a generator, gives folded products errors of the size that tensor cores' have in float32."""
        self.noise = noise
        self.g, self.folds, self.random, self.feeds = g, folds, random.Random(seed), []
        self.dtype = self.random.choice(["float32"] * 4 + ["int32", "int64", "uint8"])
        self.data = KINDS[seed % len(KINDS)]
        self.values = [self.new(self.random.choices(LENGTHS, k=self.random.choice([1, 2, 3, 4, 4])))]
        moves = (
            [self.binary] * 4
            + [self.reduce] * 2
            + [self.unary, self.reshape, self.view, self.concat, self.pick]
        )
        moves += [self.product] * 3 * (self.dtype == "float32")
        for _ in range(self.random.randint(4, 14)):
            x = self.random.choice(self.values[-3:])
            if x.size < 10**6:
                self.values.append(self.random.choice(moves)(x, self.random.randrange(x.ndim)))
        self.outputs = [self.values[-1], *self.random.choices(self.values, k=self.random.randint(0, 3))]
        for value in self.outputs:
            g.output(value, any_layout=self.random.random() < 0.3)

    def shuffled(self, rank):
        return self.random.sample(range(rank), rank)

    def new(self, shape, is_constant=False):
        array = draw(np.random.default_rng(self.random.randrange(100)), shape, self.data)
        array = array if self.dtype == "float32" else (5 * array).astype(int).astype(self.dtype)
        order = self.random.choice([None, self.shuffled(len(shape))])
        self.feeds += [] if is_constant else [array]
        return self.g.constant(array) if is_constant or self.folds else self.g.input(shape, self.dtype, order)

    def binary(self, x, axis):
        fitting = [
            v
            for v in self.values
            if v.ndim == x.ndim and all(np.equal(v.shape, x.shape) | np.equal(v.shape, 1))
        ]
        if self.random.random() < 0.4:
            fitting = [self.new([self.random.choice([1, n, n]) for n in x.shape], self.random.random() < 0.5)]
        return self.g.apply(self.random.choice(["add", "mul", "sub", "max"]), x, self.random.choice(fitting))

    def unary(self, x, axis):
        if self.dtype == "float32":
            return self.random.choice(
                [self.g.apply("silu", x), self.g.softmax(self.g.apply("tanh", x), axis)]
            )
        return self.g.where(
            self.g.apply("less", x, 2), x, self.g.cast(self.g.arg_reduce("max", x, axis), x.dtype)
        )

    def product(self, x, axis):
        is_image = x.ndim == 4 and axis < 3
        channels = x.shape[1 if is_image else -1]
        weight = normal(self.random.choice([min(channels, 32), 8]), channels, seed=axis) / channels
        if x.array is not None:
            formula = "nchw,kc->nkhw" if is_image else "...c,kc->...k"
            y = np.einsum(formula, x.array, weight)
            if self.noise:
                y += (
                    2e-6 * self.noise.standard_normal(y.shape) * np.einsum(formula, abs(x.array), abs(weight))
                )
            return self.g.constant(y)
        return self.g.conv(x, weight[:, :, None, None]) if is_image else self.g.linear(x, weight)

    def reduce(self, x, axis):
        return self.g.reduce(self.random.choice(["sum", "max", "min"]), x, self.shuffled(x.ndim)[axis:])

    def reshape(self, x, axis):
        if axis + 1 < x.ndim:
            return self.g.reshape(x, [*x.shape[:axis], -1, *x.shape[axis + 2 :]])
        return self.g.reshape(x, [*x.shape[:axis], 2 - x.shape[axis] % 2, -1])

    def view(self, x, axis):
        cut = self.random.choice(
            [slice(x.shape[axis] // 3, None), slice(None, None, -1), slice(None, None, 2)]
        )
        views = [
            self.g.transpose(x, self.shuffled(x.ndim)), self.g.slice(x, [slice(None)] * axis + [cut]),
            self.g.expand(x, [3 if n == 1 else n for n in x.shape]),
        ]  # fmt: skip
        return self.random.choice(views)

    def concat(self, x, axis):
        def others(value):
            return value.ndim, value.shape[:axis], value.shape[axis + 1 :]

        return self.g.concat(
            [x, self.random.choice([v for v in self.values if others(v) == others(x)])], axis
        )

    def pick(self, x, axis):
        length, widths = x.shape[axis], [(2, 1) if a == axis else (0, 0) for a in range(x.ndim)]
        picks = [self.g.pad(x, widths, "reflect"), self.g.gather(x, [-1, 0, length // 2], axis)]
        if self.dtype == "float32":
            picks.append(self.g.resample(x, {axis: tables.linear(np.linspace(-1, length, 7), length)}))
        return self.random.choice(picks)


@on_each_kind
@pytest.mark.parametrize(
    "seeds",
    [
        range(2),
        pytest.param(range(2, 14), marks=pytest.mark.thorough),
        *(pytest.param(range(first, first + 20), marks=pytest.mark.slow) for first in range(100, 400, 20)),
    ],
    ids=str,
)
def test_random_graphs(each_kind, seeds):
    for seed in seeds:
        folded = RandomGraph(Graph(), seed, folds=True)
        program = ProgramCache(each_kind).program(
            None, lambda g, seed=seed: RandomGraph(g, seed, folds=False)
        )
        # Where later sums cancel, a product's error is large beside the result. The noisy graphs show how large.
        noisy = [RandomGraph(Graph(), seed, True, np.random.default_rng(n)).outputs for n in range(3)]
        for found, value, *others in zip(
            program.run_on_host(folded.feeds), folded.outputs, *noisy, strict=True
        ):
            slack = 0
            if found.dtype.kind == "f":
                slack = 1e-5 * (abs(value.array).max() + 0.1)
                slack += max(abs(other.array - value.array).max() for other in others)
            np.testing.assert_allclose(found, value.array, 0, slack, err_msg=f"seed {seed}", strict=True)


class RandomNetwork:
    """Convolutions with any numbers of channels, and between them all that slices, joins or reorders channels."""

    def __init__(self, g, seed, folds):
        self.g, self.random = g, random.Random(seed)
        self.feed = normal(2, 8, *self.random.choice([(5, 6), (5, 6), (7,), (3, 4, 3)]), seed=seed)
        self.values = [g.constant(self.feed) if folds else g.input(self.feed.shape, "float32")]
        moves = [self.layer, self.concat, self.slice] * 2 + [self.shuffle, self.gather, self.within, self.add]
        x = self.layer(self.values[0])
        for _ in range(self.random.randint(4, 12)):
            self.values.append(x)
            x = self.random.choice(moves)(self.random.choice(self.values[-3:]))
        self.outputs = [self.layer(x), *self.random.sample(self.values[1:], self.random.choice([0, 0, 0, 1]))]
        for value in self.outputs:
            g.output(value, any_layout=self.random.random() < 0.5)

    def layer(self, x, filters=None):
        filters = filters or self.random.choice([7, 8, 14, 16, 22, 30])
        return blocks.layer(self.g, x, filters, self.random.choice([1, 1, 3]), seed=len(self.values))

    def concat(self, x):
        """Runs of values recur, as in a DenseNet."""
        run = self.values[self.random.choice([1, -2, -3]) :][: self.random.randint(1, 3)]
        return self.g.concat(self.random.choice([[*run, self.layer(x)], [x, *run], [*run, x]]), 1)

    def slice(self, x):
        cut = self.random.choice([x.shape[1] // 2, x.shape[1] // 3]) or 1
        if self.random.random() < 0.2 or cut == x.shape[1]:
            return self.g.slice(x, [slice(None), slice(None, None, self.random.choice([2, -1]))])
        parts = [self.g.slice(x, [slice(None), part]) for part in (slice(cut), slice(cut, None))]
        self.values += parts
        return self.random.choice(parts)

    def shuffle(self, x):
        return blocks.shuffle(self.g, x, next(n for n in (2, 3, 7, 1) if x.shape[1] % n == 0))

    def gather(self, x):
        draw = self.random.choice([self.random.sample, self.random.choices])
        return self.g.gather(x, draw(range(-1, x.shape[1] - 1), k=-(-3 * x.shape[1] // 4)), 1)

    def within(self, x):
        """What keeps the channels apart."""
        move = self.random.choice([blocks.depthwise, blocks.pool, blocks.norm, blocks.norm, blocks.excited])
        return self.g.apply(self.random.choice(["relu", "neg"]), move(self.g, x))

    def add(self, x):
        return x + self.random.choice(
            [self.layer(x, x.shape[1]), *(v for v in self.values if v.shape == x.shape)]
        )


@on_each_kind
@pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(first, first + 10), marks=pytest.mark.slow) for first in range(0, 60, 10)],
    ids=str,
)
def test_random_networks(each_kind, seeds):
    for seed in seeds:
        folded, dtype = RandomNetwork(ReferenceGraph(), seed, folds=True), FLOAT16 if seed % 2 else FLOAT32
        cache = ProgramCache(each_kind, dtype=dtype)
        program = cache.program(None, lambda g, seed=seed: RandomNetwork(g, seed, folds=False))
        for found, value in zip(program.run_on_host([folded.feed]), folded.outputs, strict=True):
            slack = (5e-3 if dtype == FLOAT16 else 1e-5) * (abs(value.array).max() + 1)
            np.testing.assert_allclose(found, value.array, 0, slack, err_msg=f"seed {seed}")


class ExactGraph(RandomGraph):
    """Whole numbers through designed filters, divisions and step functions, where every bit is defined."""

    def __init__(self, g, seed, folds):
        self.g, self.folds, self.random, self.feeds = g, folds, random.Random(seed), []
        self.dtype, self.data = "float32", "whole"
        self.values = [self.new(self.random.choices(LENGTHS[:7], k=4))]
        for _ in range(3):
            x = self.filtered(self.values[-1])
            for _ in range(self.random.randint(1, 4)):
                move = self.random.choice([self.scaled] * 3 + [self.view, self.concat])
                self.values.append(x)
                x = move(x, self.random.randrange(4))
            self.values.append(self.stepped(x))
        self.outputs = [self.values[-1]]
        g.output(self.values[-1])

    def filtered(self, x):
        if self.random.random() < 0.3:
            return self.g.reduce("mean", x, self.random.randrange(4))
        weight = draw(np.random.default_rng(self.random.randrange(100)), (8, x.shape[1]), "whole")
        if x.array is not None:
            return self.g.constant(np.einsum("nchw,kc->nkhw", x.array, weight))
        return self.g.conv(x, weight[:, :, None, None])

    def scaled(self, x, axis):
        number = self.random.choice([3, 7, 25, 41, 49])
        return self.random.choice(
            [x * number / number, x / number * number, x * 0.1 * 10 + number, x / number - 1]
        )

    def stepped(self, x):
        g = self.g
        steps = (
            g.apply("floor", x),
            g.apply("ceil", x),
            g.cast(x, "int32"),
            g.apply("equal", x, g.apply("round", x)),
        )
        return g.apply("fmod", g.cast(self.random.choice(steps), "float32"), 64)


@on_each_kind
@pytest.mark.parametrize(
    "seeds",
    [
        range(1),
        pytest.param(range(1, 7), marks=pytest.mark.thorough),
        *(pytest.param(range(first, 50, 6), marks=pytest.mark.slow) for first in range(7, 13)),
    ],
    ids=str,
)
def test_step_functions_see_the_bits_that_numpy_gives(each_kind, seeds):
    for seed in seeds:
        folded = ExactGraph(Graph(), seed, folds=True)
        cache = ProgramCache(each_kind, dtype=FLOAT16 if seed % 2 else FLOAT32)
        program = cache.program(None, lambda g, seed=seed: ExactGraph(g, seed, folds=False))
        np.testing.assert_array_equal(
            program.run_on_host(folded.feeds)[0], folded.outputs[0].array, f"seed {seed}"
        )
