"""The launches that transform the weights, and those that correlate the tiles with the spectra."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT64, c_name
from ....core.layout import Array, DType, ceil_div
from ....core.recipe import Arguments, Launch, Operand, Scratch, Table, ints, longs, struct_of
from ...common.cpu.workers import Workers, worker_constants
from ...fft.passes import unit_roots
from .. import elements
from .geometry import Geometry, Tiling
from .tilings import UNIT, cpu_lanes, lines_of, radices_of

#: The tiles that are under way at once take at most this, unless one alone takes more.
_WORK_BYTES = 2**30
#: The most work-groups along a grid's last axis is 65,535 on NVIDIA.
_MOST_SLOTS = 2**15 - 1
_OUTER, _MIDDLE, _INNER = range(3)
_NO_ARRAY: Arguments = (Table(b""), *longs(0))


class Step(IntEnum):
    """What becomes of a result r, given the element e of the operand "other"."""

    PLAIN = 0
    #: e + r
    ADD = 1
    #: e * r, clipped to ±limit
    MULTIPLY = 2
    #: e / (r + epsilon), or zero if that divisor is below least_divisor
    DIVIDE = 3


class Epilogue(NamedTuple):
    step: Step = Step.PLAIN
    epsilon: float = 0.0
    least_divisor: float = -math.inf
    limit: float = math.inf


def types_source(given: DType, result: DType, dtype: DType, index: DType, lanes: int) -> str:
    """What tiles.cl and butterflies.cl expect, for arithmetic in `dtype`."""
    vectors = "".join(f"typedef {c_name(dtype, width)} acc{width};\n" for width in (2, 4, 8, 16))
    return (
        elements.element_source(given, result, dtype, index, lanes)
        + f"{vectors}typedef acc_t data_t;\ntypedef vec lanes_t;\n"
        + ("#define REAL(x) x\n" if dtype == FLOAT64 else "#define REAL(x) x##f\n")
        + source.defines(HAS_OTHER=result == dtype, FINE_FACTORS=UNIT)
    )


@lru_cache(maxsize=64)
def roots_table(length: int, kind: str) -> Array:
    """For each pass in turn, the twiddle factors of its outputs 1, 2, ... at each place in a block."""
    parts, span = [np.empty(0, complex)], length
    for radix in radices_of(length, kind):
        span //= radix
        parts.append(unit_roots(np.outer(np.arange(1, radix), np.arange(span)).ravel(), radix * span))
    return np.concatenate(parts)


def folding_table(tiling: Tiling, kind: str) -> Array:
    """For each row of a folded tile, the twiddle factors of its first `UNIT` columns, and then of every `UNIT`-th."""
    radices = radices_of(tiling.height, kind)
    frequencies = np.arange(tiling.height).reshape(radices[::-1]).transpose().ravel()
    columns = np.r_[:UNIT, : tiling.width : UNIT]
    return unit_roots(np.outer(frequencies, columns), tiling.height * tiling.width)


@dataclass(frozen=True)
class Transforms:
    """Overlap-save in `dtype`, from the operand "input" to "output"."""

    geometry: Geometry
    tiling: Tiling
    dtype: DType
    device: Capabilities
    fill: float = 0.0
    epilogue: Epilogue = Epilogue()  # noqa: RUF009
    #: With a guard, transforms.cl's `snaps`.
    snaps: Scratch | Table | None = None
    is_whole: bool = False

    @property
    def spectra_bytes(self) -> int:
        return self.geometry.weight_sets * self._tile_bytes

    @property
    def _tile_bytes(self) -> int:
        return 2 * self.dtype.itemsize * math.prod(self.tiling)

    @property
    def _tiles_at_once(self) -> int:
        return max(1, min(_WORK_BYTES, self.device.max_buffer) // self._tile_bytes)

    def launches(
        self, weights: Arguments | None, spectra: Operand | Scratch | None = None, *, correlates: bool = True
    ) -> list[Launch]:
        """`weights` fills a pointer and an offset. Without it, `spectra` must be filled already."""
        spectra = spectra or Scratch("spectra", self.spectra_bytes, like_operand=True)
        pairs = self.geometry.pairs(self.tiling)
        sets = self.geometry.weight_tiles()
        write = self._on_cpu if self.device.kind == "cpu" else self._on_gpu
        return list(
            write(
                sets[: None if weights else 0],
                pairs[: None if correlates else 0],
                weights or _NO_ARRAY,
                spectra,
            )
        )

    def _options(self) -> "np.generic[Any]":
        step, *numbers = self.epilogue
        with np.errstate(over="ignore"):
            reals = np.array([self.fill, 1 / math.prod(self.tiling), *numbers]).astype(self.dtype)
        return struct_of(*reals, *ints(step, self.snaps is not None, self.is_whole))

    @cached_property
    def _geometry(self) -> tuple["np.generic[Any]", Table]:
        return self.geometry.arguments(self.tiling)

    def _table(self, numbers: Array) -> Table:
        return Table(np.ascontiguousarray(numbers).view(np.float64).astype(self.dtype).tobytes())

    @property
    def _other(self) -> Arguments:
        return (Operand("other"),) if self.epilogue.step else _NO_ARRAY

    def _on_cpu(
        self, sets: Array, pairs: Array, weights: Arguments, spectra: Operand | Scratch
    ) -> Iterator[Launch]:
        geometry, tiling, dtype = self.geometry, self.tiling, self.dtype
        lanes = cpu_lanes(self.device, dtype)
        text = types_source(geometry.given, geometry.result, dtype, geometry.index_type, lanes)
        text += worker_constants(lanes) + source.include(__file__, "cpu.cl")
        roots = [roots_table(length, "cpu") for length in tiling]
        passes = []
        for axis, length in enumerate(tiling):
            radices = bytes(radices_of(length, "cpu"))
            orders = int.from_bytes(radices, "little"), int.from_bytes(radices, "big")
            passes.append(struct_of(*longs(*orders, length, sum(map(len, roots[:axis])))))
        folding = np.empty(0)
        if geometry.rank == 1:
            factors = (
                folding_table(tiling, "cpu").reshape(tiling.height // lanes, lanes, -1).transpose(0, 2, 1)
            )
            folding = np.stack([factors.real, factors.imag], axis=2)
        number = min(self.device.compute_units, max(len(sets), len(pairs)), self._tiles_at_once)
        depth, height, width = tiling
        stack = depth * (width * height + lanes) if depth > 1 else 0
        slab_size = 2 * (width * (height + 1) + max(width, depth) * lanes + stack)
        struct, borders = self._geometry
        tables = borders, self._table(np.concatenate(roots)), self._table(folding), self.snaps or Table(b"")
        for tiles, makes_spectra in (sets, True), (pairs, False):
            if not len(tiles):
                continue
            arrays = _NO_ARRAY * 3 + weights
            if not makes_spectra:
                arrays = Operand("input"), Operand("output"), *self._other, *_NO_ARRAY
            arguments = (
                *Workers(number, len(tiles), slab_size, dtype).arguments, *arrays, spectra, Table(tiles.tobytes()),
                *tables, struct, *passes, self._options(), *ints(makes_spectra),
            )  # fmt: skip
            yield Launch(text, "overlap_save", arguments, (min(number, len(tiles)),), (1,))

    def _on_gpu(
        self, sets: Array, pairs: Array, weights: Arguments, spectra: Operand | Scratch
    ) -> Iterator[Launch]:
        """The tiles go in rounds that fit the scratch memory. The last sets of weights join the first round."""
        most = min(self._tiles_at_once, _MOST_SLOTS)
        work = Scratch("tiles", min(most, len(pairs)) * self._tile_bytes) if len(pairs) else Table(b"")
        stage = _Stage(self, spectra, work, sets[:0], pairs[:0], 0)
        while len(sets) > _MOST_SLOTS:
            yield from replace(stage, sets=sets[:_MOST_SLOTS]).launches(weights)
            sets = sets[_MOST_SLOTS:]
        for first in range(0, max(len(pairs), 1), most):
            own = sets[: 0 if first else None]
            yield from replace(stage, sets=own, pairs=pairs[first : first + most], first_pair=first).launches(
                weights
            )


@dataclass(frozen=True)
class _Stage:
    """One round of a GPU's launches."""

    of: Transforms
    spectra: Operand | Scratch
    work: Scratch | Table
    sets: Array
    pairs: Array
    first_pair: int

    def launches(self, weights: Arguments) -> Iterator[Launch]:
        transforms, (depth, height, width) = self.of, self.of.tiling
        given = (Operand("input"),) if len(self.pairs) else _NO_ARRAY
        outer, others = (depth, height) if depth > 1 else (height, 1)
        yield self._launch(
            _OUTER, "forward", outer, (width, others), *given, *weights, transforms._geometry[1]
        )
        if depth > 1:
            yield self._launch(_MIDDLE, "forward", height, (width, depth))
        folding = folding_table(transforms.tiling, "gpu") if transforms.geometry.rank == 1 else np.empty(0)
        tiles = replace(self, sets=self.sets[:0])
        for stage in replace(self, pairs=self.pairs[:0]), tiles:
            if len(stage.sets) + len(stage.pairs):
                yield stage._launch(_INNER, "forward", width, (depth * height, 1), transforms._table(folding))
        if not len(self.pairs):
            return
        _, rows, columns = transforms.geometry.steps(transforms.tiling)
        columns = min(columns, width)
        if depth > 1:
            yield tiles._launch(_MIDDLE, "inverse", height, (columns, depth))
        lines = columns, rows if depth > 1 else 1
        yield tiles._launch(_OUTER, "inverse", outer, lines, Operand("output"), *transforms._other)

    def _launch(self, role: int, kernel: str, length: int, lines: tuple[int, int], *more: Any) -> Launch:
        transforms, geometry = self.of, self.of.geometry
        dtype, radices = transforms.dtype, radices_of(length, "gpu")
        neighbours = transforms.tiling.height if role == _INNER else transforms.tiling.width
        count, threads = lines_of(length, neighbours, dtype, transforms.device)
        given, result = (geometry.given, geometry.result) if role == _OUTER else (dtype, dtype)
        text = (
            types_source(given, result, dtype, geometry.index_type, 1)
            + source.defines(ROLE=role, THREADS=threads, LINES=count, LENGTH=length, PASSES=len(radices))
            + source.defines(
                **{f"RADIX{place}": radix for place, radix in enumerate((*radices, 1, 1, 1)[:4])}
            )
            + source.include(__file__, "gpu.cl")
        )
        arguments = (
            self.spectra, self.work, Table(self.sets.tobytes() + self.pairs.tobytes()),
            transforms._table(roots_table(length, "gpu")), transforms.snaps or Table(b""), transforms._geometry[0],
            transforms._options(), *ints(len(self.sets), self.first_pair), *more,
        )  # fmt: skip
        groups = ceil_div(lines[0], count), lines[1], len(self.sets) + len(self.pairs)
        return Launch(text, kernel, arguments, groups, (threads, 1, 1))
