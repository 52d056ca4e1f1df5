"""A dense filter by FFT, whose error at each output is bounded by that output's own window.

An FFT's error is in proportion to the largest magnitude in its tile, and a NaN spoils the whole tile. So a *survey*
first finds the largest and the least magnitude in each small *block* of the input. For each *cell* of outputs, the
size of a block, those give two magnitudes that all its windows reach:

- The largest in its *core*: the blocks that lie wholly under non-zero weights in every one of its windows.
- The least that is not zero in all the blocks that it touches. A window has that much, or else holds only zeros.

A *judge* then gives each pair of tiles to the first *tier*, float32 or float64, whose error is small beside the cores.
Where a window may hold only zeros, the last tier *snaps* results that are within its error of zero. A cell for which
neither magnitude is enough, or which touches a NaN or an infinity, is *marked*, and the direct sum overwrites it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32, FLOAT64, c_name, is_float
from ....core.layout import Array, DType, Layout, Shape, ceil_div
from ....core.problem import Algorithm, Candidate
from ....core.recipe import (
    Arguments,
    Launch,
    Operand,
    Recipe,
    Scratch,
    Table,
    ints,
    longs,
    storage_bytes,
    struct_of,
)
from .. import elements
from ..dense.dense import AXES, Dense, DenseProblem, Tile, tile_counts, tile_shape
from .geometry import Geometry, Span, Tiling
from .launches import Transforms, types_source
from .problem import refusal_for
from .tilings import slowdown, tilings

#: The promised error, as a share of the weights' summed magnitudes times the largest magnitude in the window.
TOLERANCES = {FLOAT32: 1e-5, FLOAT64: 1e-11}
#: A transform's error in units of rounding, as a share of those summed magnitudes times the largest in the tile.
#: The worst input, random signs under one dominant weight, comes to less than half of it.
_ROUNDINGS = 40
#: An error below this leaves an integer result as it is, unless that was very near a tie.
_BELOW_ROUNDING = 2**-10
#: An error below this leaves no doubt about a whole number.
_BELOW_HALF = 0.25
#: Beyond these, the weights' spectrum might leave the range of float32.
_GAINS = 1e-15, 1e15
_LARGEST_BLOCK, _LARGEST_CORE = 256, 27
_SURVEY_TASKS = 16
#: How much longer the guard makes the transforms, and its own launches.
_OVERHEAD, _GUARD_SECONDS = 1.2, 5e-5
#: A direct sum that is faster than this stays, since it needs a tenth of the compiling, and less planning.
_LEAST_SECONDS = {"cpu": 3e-3, "gpu": 1e-4}


class _Tier(NamedTuple):
    """What transforms of one type can take, by the largest magnitude in a pair of tiles. As in guard.cl."""

    #: The bound on the error is that magnitude times this.
    error: float
    #: A window must reach that magnitude times this.
    ratio: float
    #: Up to this magnitude the error does not show in the results, whatever the windows hold.
    harmless: float
    #: Outside these, the transforms might underflow or overflow, or lose a whole number.
    lowest: float
    highest: float


class _Weights(NamedTuple):
    #: The sum of their magnitudes.
    gain: float
    are_whole: bool
    #: Whether the input is whole too, by its type.
    results_are_whole: bool


class GuardedFft(Algorithm[DenseProblem, Tiling]):
    name = "fft"

    def refusal(self, problem: DenseProblem, device: Capabilities) -> str | None:
        if problem.plain_sums:
            return "forms no plain sums, which precision='exact' requires"
        if not _GAINS[0] <= _weights_of(problem).gain <= _GAINS[1]:
            return f"takes weights whose magnitudes sum to between {_GAINS[0]:g} and {_GAINS[1]:g}"
        types = _types(problem, device)
        return Dense().refusal(problem, device) or refusal_for(
            _geometry(problem), types[0], types[-1], device
        )

    def candidates(self, problem: DenseProblem, device: Capabilities) -> Iterator[Candidate[Tiling]]:
        types, largest = _types(problem, device), _largest_input(problem)
        for tiling, seconds in tilings(_geometry(problem), types[0], types[-1], device):
            if largest == math.inf or largest > _tier(problem, types[0], tiling, is_last=False).harmless:
                # The data may need the last tier, and should not then be slower than by direct sums.
                seconds *= slowdown(types[-1], device) / slowdown(types[0], device)
                seconds = seconds * _OVERHEAD + _GUARD_SECONDS
            yield Candidate(tiling, max(seconds, _LEAST_SECONDS[device.kind]))

    def recipe(self, problem: DenseProblem, device: Capabilities, parameters: Tiling) -> Recipe:
        return _recipe(problem, device, parameters)


@lru_cache(maxsize=2)  # the planner asks for it several times
def _recipe(problem: DenseProblem, device: Capabilities, tiling: Tiling) -> Recipe:
    geometry, weights, types = _geometry(problem), _weights_of(problem), _types(problem, device)
    assert geometry is not None
    tiers = [_tier(problem, dtype, tiling, is_last=dtype == types[-1]) for dtype in types]
    pairs = geometry.pairs(tiling)

    def transforms(dtype: DType, snaps: Scratch | Table) -> list[Launch]:
        fill = float(_rounded(problem.fill, problem.acc_type))
        own = Transforms(geometry, tiling, dtype, device, fill, snaps=snaps, is_whole=weights.are_whole)
        return own.launches((Table(problem.weights.astype(dtype).tobytes()), *longs(0)))

    if (largest := _largest_input(problem)) <= tiers[0].harmless:
        snap = tiers[0].error * largest * weights.are_whole
        return Recipe(tuple(transforms(types[0], Table(np.full(1 + len(pairs), snap, types[0]).tobytes()))))

    tile = min(Dense().candidates(problem, device), key=lambda candidate: candidate.seconds).parameters
    guard = _Guard(problem, geometry, device, tile, types)
    snaps = [Scratch(f"snaps of {dtype}", (1 + len(pairs)) * dtype.itemsize) for dtype in types]
    launches = [guard.survey(tiling, snaps), guard.judge(pairs, tiers, snaps)]
    for dtype, own_snaps in zip(types, snaps, strict=True):
        launches += transforms(dtype, own_snaps)
    return _sharing_scratch([*launches, Dense().launch(problem, device, tile, guard.marks)])


@lru_cache(maxsize=8)
def _weights_of(problem: DenseProblem) -> _Weights:
    weights = problem.weights
    are_whole = bool((weights == np.rint(weights)).all())
    is_input_whole = not is_float(problem.input.dtype) and float(problem.fill).is_integer()
    with np.errstate(over="ignore"):
        return _Weights(float(np.abs(weights).sum()), are_whole, are_whole and is_input_whole)


def _rounded(values: float | Sequence[float], dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.array(values, np.float64).astype(dtype)


def _largest_input(problem: DenseProblem) -> float:
    """The largest magnitude that its type and the fill allow."""
    if is_float(problem.input.dtype) or not math.isfinite(problem.fill):
        return math.inf
    return max(*map(abs, elements.limits(problem.input.dtype)), abs(problem.fill))


def _types(problem: DenseProblem, device: Capabilities) -> list[DType]:
    """Those of the tiers. Only float64 tells a float's whole results from those that are merely near."""
    if problem.acc_type == FLOAT32 and not device.has("float64"):
        return [FLOAT32]
    weights = _weights_of(problem)
    needs_float64 = problem.acc_type == FLOAT64 or weights.are_whole != weights.results_are_whole
    return [FLOAT64] if needs_float64 else [FLOAT32, FLOAT64]


def _tier(problem: DenseProblem, dtype: DType, tiling: Tiling, *, is_last: bool) -> _Tier:
    weights, limits, points = _weights_of(problem), np.finfo(dtype), math.prod(tiling)
    relative = _ROUNDINGS * float(limits.epsneg)
    error = relative * weights.gain
    lowest = float(limits.tiny) * points / relative / min(weights.gain, 1)
    highest = float(limits.max) / (4 * points * max(weights.gain, 1))
    # Snapping may double an error.
    ratio = relative / TOLERANCES[problem.acc_type] * (2 if is_last else 1)
    harmless = 0.0 if is_float(problem.output.dtype) else _BELOW_ROUNDING / error
    if weights.are_whole:
        highest = min(highest, _BELOW_HALF / error)
        harmless = highest if weights.results_are_whole else harmless
    return _Tier(error, ratio, harmless, lowest, highest)


@lru_cache(maxsize=8)
def _geometry(problem: DenseProblem) -> Geometry | None:
    given, result = problem.input, problem.output
    weights = Layout.dense((*problem.window, 1), FLOAT64)
    spans = [
        Span(
            given.shape[axis], result.shape[axis], window, before, mode, given.strides[axis], result.strides[axis],
            weights.strides[axis] * (window > 1), axis,
        )
        for axis, (window, before, mode) in enumerate(
            zip(weights.shape, (*problem.before, 0), (*problem.modes, "constant"), strict=True)
        )
    ]  # fmt: skip
    return Geometry.of(spans, given, result)


def _sharing_scratch(launches: Sequence[Launch]) -> Recipe:
    """The tiers use the same scratch memory, which must suit the larger."""
    arguments = [argument for launch in launches for argument in launch.arguments]
    scratch = sorted((a for a in arguments if isinstance(a, Scratch)), key=lambda a: storage_bytes(a.storage))
    largest = {one.name: one for one in scratch}
    return Recipe(
        tuple(
            replace(x, arguments=tuple(largest[a.name] if isinstance(a, Scratch) else a for a in x.arguments))
            for x in launches
        )
    )


def _block_shape(spans: Sequence[Span]) -> Shape:
    """Powers of two of up to a third of the window, so that a solid window has a core."""
    sizes = [1 << max(span.window // 3, 1).bit_length() - 1 for span in spans]
    while math.prod(sizes) > _LARGEST_BLOCK:
        sizes[sizes.index(max(sizes))] //= 2
    return tuple(sizes)


class _Guard:
    """The launches of guard.cl. `tile` is that of the direct sum."""

    def __init__(
        self,
        problem: DenseProblem,
        geometry: Geometry,
        device: Capabilities,
        tile: Tile,
        types: Sequence[DType],
    ) -> None:
        self._problem, self._geometry, self._device = problem, geometry, device
        spans, index, dtype = geometry.spans, geometry.index_type, problem.acc_type
        self._shape = _block_shape(spans)
        self._counts = [ceil_div(span.extended, size) for span, size in zip(spans, self._shape, strict=True)]
        self._blocks = Scratch("blocks", geometry.items * math.prod(self._counts) * 2 * dtype.itemsize)

        marks, sizes = Layout.dense(tile_counts(problem, tile), elements.INT32), tile_shape(problem, tile)
        self.marks = Scratch("marks", marks.nbytes)
        first_marks = np.zeros(1, np.int64)
        for span in geometry.batch:
            assert span.axis is not None
            along = np.arange(span.outputs) // sizes[span.axis] * marks.strides[span.axis]
            first_marks = np.add.outer(first_marks, along).ravel()
        offsets = geometry.offsets([span.input_stride for span in geometry.batch])
        self._items = Table(np.stack([offsets, first_marks], axis=1).astype(index).tobytes())

        fields = [size.bit_length() - 1 for size in self._shape] + self._counts
        fields += [span.extended for span in spans]
        fields += [(size + span.window - 2) // size for span, size in zip(spans, self._shape, strict=True)]
        fields += [1 if span.axis is None else sizes[span.axis] for span in spans]
        fields += [0 if span.axis is None else marks.strides[span.axis] for span in spans]
        self._struct = struct_of(*np.array(fields, index))

        is_cpu = device.kind == "cpu"
        most = 1 if is_cpu else 1 << device.max_group.bit_length() - 1
        # A volume has few pairs of tiles, each with many blocks.
        self._survey_threads, self._threads = min(most, 128), min(most, 512 if geometry.rank == 3 else 256)
        lanes = min(self._shape[-1], elements.lanes(device, dtype) if is_cpu else 8)
        self._source = (
            "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * (FLOAT64 in types)
            + types_source(geometry.given, dtype, dtype, index, lanes)
            + source.defines(SURVEY_THREADS=self._survey_threads, THREADS=self._threads)
            + source.defines(first_t=c_name(types[0]), last_t=c_name(types[-1]))
            + source.include(__file__, "guard.cl")
        )

    def survey(self, tiling: Tiling, snaps: Sequence[Scratch]) -> Launch:
        geometry, device = self._geometry, self._device
        count = geometry.items * math.prod(self._counts)
        each = ceil_div(count, _SURVEY_TASKS * device.compute_units) if device.kind == "cpu" else 1
        struct, borders = geometry.arguments(tiling)
        arguments: Arguments = (
            Operand("input"), self._items, borders, self._blocks, self.marks, snaps[0], snaps[-1], struct,
            self._struct, *_rounded([self._problem.fill], self._problem.acc_type),
            *np.array([count, each, storage_bytes(self.marks.storage) // 4], geometry.index_type),
        )  # fmt: skip
        return Launch(
            self._source,
            "survey",
            arguments,
            (ceil_div(count, each * self._survey_threads),),
            (self._survey_threads,),
        )

    def judge(self, pairs: Array, tiers: Sequence[_Tier], snaps: Sequence[Scratch]) -> Launch:
        core, dtype = self._core(), self._problem.acc_type
        arguments: Arguments = (
            Table(pairs.tobytes()), self._items, self._blocks, Table(core.tobytes()), *ints(len(core)), self.marks,
            snaps[0], snaps[-1], self._struct, *(struct_of(*_rounded(tier, dtype)) for tier in (tiers[0], tiers[-1])),
            *ints(len(tiers) > 1, _weights_of(self._problem).are_whole),
        )  # fmt: skip
        return Launch(self._source, "judge", arguments, (len(pairs),), (self._threads,))

    def _core(self) -> Array:
        """The offsets from a cell to some blocks of its core, those nearest to the input at its own place first."""
        spans, problem = self._geometry.spans, self._problem
        order = [span.axis for span in spans if span.axis is not None]
        solid = (problem.weights.astype(problem.acc_type) != 0)[..., None]
        solid = solid.transpose(*(axis for axis in range(AXES + 1) if axis not in order), *order)
        solid = solid.reshape([span.window for span in spans])
        places = []
        for span, size in zip(spans, self._shape, strict=True):
            # Block j lies under the weights from (j - 1) * size + 1 to before (j + 1) * size.
            inside = np.arange(size > 1, span.window // size)
            places.append(inside[np.argsort(abs(inside * size - span.before), kind="stable")][:8].tolist())
        found = (
            (z * self._counts[1] + y) * self._counts[2] + x
            for z, y, x in itertools.product(*places)
            if solid[
                tuple(
                    slice((j - 1) * n + 1, (j + 1) * n) for j, n in zip((z, y, x), self._shape, strict=True)
                )
            ].all()
        )
        return np.array(list(itertools.islice(found, _LARGEST_CORE)), self._geometry.index_type)
