"""A filter with any weights, over up to five axes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Array, DType, Layout, Shape, ceil_div, round_up
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Candidate, Problem
from ....core.recipe import Argument, Launch, Operand, Recipe, Scratch, Table, ints
from ....core.resizing import trial_shapes
from .. import elements
from ..axis import NOWHERE, border_sources, sources
from ..trials import ASPECT, MOST_SHIFTED_PRODUCTS, TRIAL_PIXELS, extended, modest, resized_together

#: The axes of a problem before its channels: three that stack planes, then y and x.
AXES = 5
#: Weights in a column that a GPU applies to one set of loaded values.
_COLUMN = 4
#: The share of the peak rate of multiply-adds that the kernels reach.
_EFFICIENCY = {"cpu": 0.6, "gpu": 0.3}


@dataclass(frozen=True)
class DenseProblem(Problem):
    """Operands have `AXES` axes and then channels, with any strides, except that rows are contiguous.

    output[i] is the sum of weights[k] * input[i - before + k]. A weight of zero passes on no NaN. The output may be
    longer or shorter than the input, but its first and last windows reach the input's ends.
    """

    input: Layout
    output: Layout
    #: float64, of shape `window`.
    data: bytes
    window: Shape
    before: Shape
    modes: tuple[str, ...]
    fill: float = 0.0
    #: precision="exact", which rules out the FFT.
    plain_sums: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.input, self.output, self.data, self.before, self.modes, self.fill, self.plain_sums))

    @property
    def after(self) -> Shape:
        """How far the last window reaches beyond the input, along each axis."""
        axes = zip(self.input.shape, self.output.shape, self.window, self.before, strict=False)
        return tuple(outputs + size - 1 - before - length for length, outputs, size, before in axes)

    @property
    def weights(self) -> Array:
        return np.frombuffer(self.data, np.float64).reshape(self.window)

    @property
    def acc_type(self) -> DType:
        return elements.accumulator_type(self.input.dtype, self.output.dtype)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import DENSE_ALGORITHMS

        return DENSE_ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "output": self.output}

    def tuning_key(self) -> str:
        window, shape, outputs = (
            "x".join(map(str, sizes)) for sizes in (self.window, self.input.shape, self.output.shape)
        )
        result = f"{outputs} " * (outputs != shape) + str(self.output.dtype)
        return f"dense filter {window} of {shape} {self.input.dtype} to {result}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        offsets = np.nonzero(self.weights)
        found = [
            sources(points[axis][:, None] + offsets[axis] - self.before[axis], self.input.shape[axis], mode)
            for axis, mode in enumerate(self.modes)
        ]
        values = operands["input"][(*found, points[AXES][:, None])].astype(np.float64)
        values[(np.array(found) == NOWHERE).any(axis=0)] = self.fill
        return elements.saturated(values @ self.weights[offsets], self.output.dtype)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        shape, weights = self.output.shape, self.weights
        padded = math.prod(n + k - 1 for n, k in zip(shape, (*self.window, 1), strict=True))
        if (
            padded > MOST_CHECKED_ELEMENTS
            or self.output.size * np.count_nonzero(weights) > MOST_SHIFTED_PRODUCTS
        ):
            return None
        image, total = operands["input"], np.zeros(shape)
        for axis, border in enumerate(zip(self.before, self.after, self.modes, strict=True)):
            image = extended(image, axis, *border, self.fill)
        for offsets in np.argwhere(weights):
            total += weights[tuple(offsets)] * image[tuple(map(slice, offsets, offsets + shape[:AXES]))]
        return elements.saturated(total, self.output.dtype)

    def for_checking(self) -> "DenseProblem":
        return replace(self, fill=modest(self.fill))

    def trials(self) -> Iterator["DenseProblem"]:
        proportions = dict(enumerate([1 / 16] * (AXES - 2) + [1.0, ASPECT]))
        for shape in trial_shapes(self.input.shape, proportions, TRIAL_PIXELS):
            if layouts := resized_together(self.input, self.output, shape):
                yield replace(self.for_checking(), input=layouts[0], output=layouts[1])

    @property
    def tolerance(self) -> float:
        return elements.tolerance(self.output.dtype)


class Tile(NamedTuple):
    #: Rows, and elements of a row.
    height: int
    width: int
    #: The halo of the staging buffer, which bounds the size of a slab of weights.
    extra_rows: int
    extra_elements: int
    threads: int

    @property
    def pitch(self) -> int:
        return self.width + self.extra_elements

    @property
    def staged(self) -> int:
        return (self.height + self.extra_rows) * self.pitch


class Dense(Algorithm[DenseProblem, Tile]):
    """Cuts the weights into slabs, and stages the input under each: in local memory, or in a CPU's cache."""

    name = "dense"

    def refusal(self, problem: DenseProblem, device: Capabilities) -> str | None:
        return None if any(self.candidates(problem, device)) else "needs more local memory"

    def candidates(self, problem: DenseProblem, device: Capabilities) -> Iterator[Candidate[Tile]]:
        if device.kind == "cpu":
            block = 8 * elements.lanes(device, problem.acc_type)
            tiles = [Tile(32, round_up(256, block), 16, 80, 1), Tile(16, round_up(512, block), 16, 80, 1)]
        else:
            tiles = [Tile(32, 64, 16, 32, 256), Tile(32, 32, 16, 32, 128), Tile(16, 32, 8, 16, 64)]
            fitting = device.usable_local_bytes // problem.acc_type.itemsize
            tiles = [tile for tile in tiles if tile.threads <= device.max_group and tile.staged <= fitting]
        work = np.count_nonzero(problem.weights) + 8 * math.prod(problem.window[:3])
        rate = device.fma_rate * _EFFICIENCY[device.kind] * 4 / problem.acc_type.itemsize
        # A CPU computes only the rows that there are, and then does better with the wider tile.
        rows = problem.output.shape[AXES - 2] if device.kind == "cpu" else math.inf
        for rank, tile in enumerate(tiles[::-1] if rows <= 16 else tiles):
            outputs = math.prod(tile_counts(problem, tile)) * min(tile.height, rows) * tile.width
            yield Candidate(tile, outputs * work / rate * (1 + rank / 4))

    def period(self, problem: DenseProblem, parameters: Tile, axis: int) -> int | None:
        return 1

    def recipe(self, problem: DenseProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return Recipe((self.launch(problem, device, parameters),))

    def launch(
        self, problem: DenseProblem, device: Capabilities, tile: Tile, marks: Scratch | None = None
    ) -> Launch:
        """`marks` has a uint for each tile, in C order. Those with a zero are left out."""
        is_cpu, acc_type = device.kind == "cpu", problem.acc_type
        index = elements.index_type(problem.input, problem.output)
        width = elements.lanes(device, acc_type) if is_cpu else 1
        text = (
            elements.element_source(problem.input.dtype, problem.output.dtype, acc_type, index, width)
            + elements.cpu_kernel(device) * is_cpu
            + source.defines(HEIGHT=tile.height, WIDTH=tile.width, PITCH=tile.pitch, STAGED=tile.staged)
            + source.defines(THREADS=tile.threads, COLUMN=_COLUMN)
            + source.include(__file__, f"dense_{device.kind}.cl")
        )
        slabs, offsets, weights = _slabs(problem, tile, 1 if is_cpu else _COLUMN)
        with np.errstate(over="ignore"):
            fill = acc_type.type(problem.fill)
        arguments: tuple[Argument, ...] = (
            Operand("input"),
            Operand("output"),
            Table(_geometry(problem).astype(index).tobytes()),
            *ints(problem.input.shape[AXES]),
            fill,
            Table(np.array(slabs, np.int32).tobytes()),
            *ints(len(slabs)),
            Table(np.array(offsets, np.int32).tobytes()),
            Table(np.array(weights, acc_type).tobytes()),
            marks or Table(b""),
            *ints(marks is not None),
        )
        return Launch(text, "dense", arguments, (math.prod(tile_counts(problem, tile)),), (tile.threads,))


def tile_shape(problem: DenseProblem, tile: Tile) -> Shape:
    """The outputs of one tile, along each of the operands' axes."""
    channels = problem.output.shape[AXES]
    return *[1] * (AXES - 2), tile.height, tile.width // channels, channels


def tile_counts(problem: DenseProblem, tile: Tile) -> Shape:
    return tuple(map(ceil_div, problem.output.shape, tile_shape(problem, tile)))


def _geometry(problem: DenseProblem) -> Array:
    """dense.cl's Axis for each axis, then their borders."""
    records, borders, start = [], [], AXES * 7
    for axis, mode in enumerate(problem.modes):
        length, before, after = problem.input.shape[axis], problem.before[axis], problem.after[axis]
        strides = problem.input.strides[axis], problem.output.strides[axis]
        records += [length, problem.output.shape[axis], *strides, before, after, start]
        borders.append(border_sources(length, before, after, mode))
        start += len(borders[-1])
    return np.concatenate([np.array(records, np.int64), *borders])


@lru_cache(maxsize=2)  # the planner asks for a recipe several times
def _slabs(problem: DenseProblem, tile: Tile, column: int) -> tuple[Array, Array, Array]:
    """dense.cl's Slabs, with each term's offset in the staged tile and its weights.

    A slab's first terms are columns of `column` weights, where that is more than one; the rest are single.
    """
    channels = problem.input.shape[AXES]
    *stack, height, width = problem.window
    rows = ceil_div(height, ceil_div(height, tile.extra_rows + 1))
    pixels = ceil_div(width, ceil_div(width, min(tile.extra_elements // channels, 32) + 1))
    grid = *stack, ceil_div(height, rows), ceil_div(width, pixels)
    padded = np.zeros((math.prod(stack), grid[-2] * rows, grid[-1] * pixels))
    padded[:, :height, :width] = problem.weights.reshape(-1, height, width)
    parts = padded.reshape(-1, rows, grid[-1], pixels).swapaxes(1, 2).reshape(-1, rows, pixels)
    used = np.flatnonzero(parts.any(axis=(1, 2)))
    parts, corners = (
        parts[used],
        np.transpose(np.unravel_index(used, grid)) * (*[1] * len(stack), rows, pixels),
    )

    # For each slab, where its columns start, and where its single weights lie.
    starts = np.stack([np.zeros_like(parts, bool), parts != 0], axis=1)
    for y in range(rows - column + 1 if column > 1 else 0):
        starts[:, 0, y] = starts[:, 1, y : y + column].all(axis=1)
        starts[:, 1, y : y + column] &= ~starts[:, :1, y]
    slab, is_single, ys, xs = np.nonzero(starts)
    terms, below = np.nonzero(np.arange(column) < np.where(is_single, 1, column)[:, None])
    columns, singles = starts.sum(axis=(2, 3)).T
    ends, weight_counts = np.cumsum(columns + singles), columns * column + singles
    slabs = np.column_stack([
        corners - problem.before, np.minimum((rows, pixels), (height, width) - corners[:, -2:]),
        ends - singles - columns, ends - singles, ends, np.cumsum(weight_counts) - weight_counts,
    ])  # fmt: skip
    return slabs, ys * tile.pitch + xs * channels, parts[slab[terms], ys[terms] + below, xs[terms]]
