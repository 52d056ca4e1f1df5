"""A filter with any weights, over up to five axes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Array, DType, Layout, Shape, ceil_div, round_up
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Candidate, Problem
from ....core.recipe import Argument, Launch, Operand, Recipe, Table, ints
from ....core.resizing import resized, trial_shapes
from .. import elements
from ..axis import NOWHERE, border_sources, sources
from ..trials import ASPECT, MOST_SHIFTED_PRODUCTS, TRIAL_PIXELS, extended, modest

#: The axes of a problem before its channels: three that stack planes, then y and x.
AXES = 5
#: Weights in a column that a GPU applies to one set of loaded values.
_COLUMN = 4


@dataclass(frozen=True)
class DenseProblem(Problem):
    """Operands have `AXES` axes and then channels, with any strides, except that rows are contiguous.

    output[i] is the sum of weights[k] * input[i - before + k]. A weight of zero passes on no NaN.
    """

    input: Layout
    output: Layout
    #: float64, of shape `window`.
    data: bytes
    window: Shape
    before: Shape
    modes: tuple[str, ...]
    fill: float = 0.0

    @property
    def weights(self) -> Array:
        return np.frombuffer(self.data, np.float64).reshape(self.window)

    @property
    def acc_type(self) -> DType:
        return elements.accumulator_type(self.input.dtype, self.output.dtype)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Dense(),)

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "output": self.output}

    def tuning_key(self) -> str:
        window, shape = ("x".join(map(str, sizes)) for sizes in (self.window, self.input.shape))
        return f"dense filter {window} of {shape} {self.input.dtype} to {self.output.dtype}"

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
        shape, weights = self.input.shape, self.weights
        padded = math.prod(n + k - 1 for n, k in zip(shape, (*self.window, 1), strict=True))
        if (
            padded > MOST_CHECKED_ELEMENTS
            or self.input.size * np.count_nonzero(weights) > MOST_SHIFTED_PRODUCTS
        ):
            return None
        image, total = operands["input"], np.zeros(shape)
        for axis, (size, before, mode) in enumerate(zip(self.window, self.before, self.modes, strict=True)):
            image = extended(image, axis, before, size - 1 - before, mode, self.fill)
        for offsets in np.argwhere(weights):
            total += weights[tuple(offsets)] * image[tuple(map(slice, offsets, offsets + shape[:AXES]))]
        return elements.saturated(total, self.output.dtype)

    def for_checking(self) -> "DenseProblem":
        return replace(self, fill=modest(self.fill))

    def trials(self) -> Iterator["DenseProblem"]:
        proportions = dict(enumerate([1 / 16] * (AXES - 2) + [1.0, ASPECT]))
        for shape in trial_shapes(self.input.shape, proportions, TRIAL_PIXELS):
            yield replace(
                self.for_checking(), input=resized(self.input, shape), output=resized(self.output, shape)
            )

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
        for rank, tile in enumerate(tiles):
            outputs = _tile_count(problem, tile) * tile.height * tile.width
            yield Candidate(tile, 2 * outputs * work / device.fma_rate * (1 + rank / 4))

    def period(self, problem: DenseProblem, parameters: Tile, axis: int) -> int | None:
        return 1

    def recipe(self, problem: DenseProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, is_cpu, acc_type = parameters, device.kind == "cpu", problem.acc_type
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
        )
        return Recipe((Launch(text, "dense", arguments, (_tile_count(problem, tile),), (tile.threads,)),))


def _tile_count(problem: DenseProblem, tile: Tile) -> int:
    *stack, height, width, channels = problem.input.shape
    return math.prod(stack) * ceil_div(height, tile.height) * ceil_div(width, tile.width // channels)


def _geometry(problem: DenseProblem) -> Array:
    """dense.cl's Axis for each axis, then their borders."""
    records, borders, start = [], [], AXES * 6
    for axis, mode in enumerate(problem.modes):
        length, before = problem.input.shape[axis], problem.before[axis]
        after = problem.window[axis] - 1 - before
        records += [length, problem.input.strides[axis], problem.output.strides[axis], before, after, start]
        borders.append(border_sources(length, before, after, mode))
        start += len(borders[-1])
    return np.concatenate([np.array(records, np.int64), *borders])


def _slabs(problem: DenseProblem, tile: Tile, column: int) -> tuple[list[list[int]], list[int], list[float]]:
    """dense.cl's Slabs, with each term's offset in the staged tile and its weights.

    A slab's first terms are columns of `column` weights, where that is more than one; the rest are single.
    """
    channels, all_weights = problem.input.shape[AXES], problem.weights
    *stack, height, width = problem.window
    rows = ceil_div(height, ceil_div(height, tile.extra_rows + 1))
    pixels = ceil_div(width, ceil_div(width, min(tile.extra_elements // channels, 32) + 1))
    slabs: list[list[int]] = []
    offsets: list[int] = []
    weights: list[float] = []
    for *plane, down, across in np.ndindex(*stack, ceil_div(height, rows), ceil_div(width, pixels)):
        top, left = down * rows, across * pixels
        part = all_weights[tuple(plane)][top : top + rows, left : left + pixels]
        if not part.any():
            continue
        pending = part != 0
        first_term, first_weight = len(offsets), len(weights)
        for y, x in np.ndindex(part.shape if column > 1 else (0, 0)):
            if pending[y : y + column, x].sum() == column:
                pending[y : y + column, x] = False
                offsets.append(y * tile.pitch + x * channels)
                weights += part[y : y + column, x].tolist()
        first_single = len(offsets)
        ys, xs = np.nonzero(pending)
        offsets += (ys * tile.pitch + xs * channels).tolist()
        weights += part[ys, xs].tolist()
        start = np.subtract((*plane, top, left), problem.before).tolist()
        slabs.append([*start, *part.shape, first_term, first_single, len(offsets), first_weight])
    return slabs, offsets, weights
