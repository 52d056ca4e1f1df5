"""The launches of `padded.cl`, on which the algorithms for any footprint build."""

import math
from dataclasses import dataclass

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Array, DType, ceil_div, round_up
from ....core.recipe import Argument, Arguments, Launch, Operand, Scratch, Table, ints
from . import keys
from .problem import RankProblem

#: The vectors that a work-item takes at a time.
_RUN = 4
_CPU_PIECE_BYTES, _GPU_SPREAD, _GPU_THREADS = 4096, 32, 128


@dataclass(frozen=True)
class PaddedInput:
    """The input's keys with their borders, as the first of some `tables` of that size in scratch memory."""

    problem: RankProblem
    device: Capabilities
    lanes: int
    tables: int = 1

    @property
    def _spread(self) -> int:
        return 1 if self.device.kind == "cpu" else _GPU_SPREAD

    @property
    def _piece(self) -> int:
        is_cpu = self.device.kind == "cpu"
        return _CPU_PIECE_BYTES // self.problem.dtype.itemsize if is_cpu else _RUN * _GPU_SPREAD

    @property
    def table_size(self) -> int:
        """In keys, with room for a step that overhangs the last row."""
        step = _RUN * self._spread * self.lanes
        return round_up(self.problem.padded.size, step) + step

    @property
    def index(self) -> DType:
        return keys.index_type(self.tables * self.table_size)

    @property
    def nbytes(self) -> int:
        return self.tables * self.table_size * self.problem.dtype.itemsize

    @property
    def scratch(self) -> Scratch:
        return Scratch("padded", self.nbytes)

    @property
    def seconds(self) -> float:
        """Roughly what `pad` takes, and the later reading and writing of memory."""
        traffic = 2 * (self.problem.padded.size + self.problem.size) * self.problem.dtype.itemsize
        return traffic / self.device.memory_rate + 20 * self.problem.padded.size * self.step_seconds

    @property
    def step_seconds(self) -> float:
        return keys.step_seconds(self.device, self.problem.dtype, self.lanes)

    @property
    def outputs(self) -> int:
        """The outputs that are computed, with those that overhang a row."""
        line = self.problem.line
        return self.problem.size // line * round_up(line, _RUN * self._spread * self.lanes)

    def source(self, name: str, definitions: str = "") -> str:
        """The program for the file `name`, which includes `padded.cl`."""
        kernel = "WORKER" if self.device.kind == "cpu" else "kernel void"
        return (
            keys.key_source(self.problem.dtype, self.index, self.lanes, self.device, any_kind=True)
            + source.defines(KERNEL=kernel, SPREAD=self._spread, RUN=_RUN, PIECE=self._piece)
            + definitions
            + source.include(__file__, name)
        )

    def offsets(self, cells: Array) -> Array:
        """The distances from a window's corner to these of its cells, each a row of indices."""
        return np.asarray(cells @ np.array(self.problem.padded.strides[:-1], np.int64))

    def over_pieces(self, text: str, kernel: str, arguments: Arguments, rows: int, line: int) -> Launch:
        threads = 1 if self.device.kind == "cpu" else min(_GPU_THREADS, self.device.max_group)
        work_items = rows * self.pieces(line) * self._spread
        return Launch(text, kernel, arguments, (ceil_div(work_items, threads),), (threads,))

    def pieces(self, line: int) -> int:
        return ceil_div(line, self._piece)

    def pad(self, text: str) -> Launch:
        arguments = Operand("input"), self.scratch, keys.coding(self.problem)
        return self._over_rows(text, "pad", arguments, self.problem.padded.shape, ())

    def over_windows(self, text: str, kernel: str, offsets: Array, *further: Argument) -> Launch:
        """Launches a kernel whose parameters start with WINDOW_PARAMETERS."""
        arguments = self.scratch, Operand("output"), keys.coding(self.problem)
        window = Table(offsets.astype(self.index).tobytes()), *ints(len(offsets)), *further
        return self._over_rows(text, kernel, arguments, self.problem.shape, window)

    def _over_rows(
        self, text: str, kernel: str, head: Arguments, shape: tuple[int, ...], tail: Arguments
    ) -> Launch:
        problem, rows, line = self.problem, math.prod(shape[:-2]), math.prod(shape[-2:])
        outer = [axis for axis, length in enumerate(problem.padded.shape[:-2]) if length > 1]
        axes = np.array([keys.axis_fields(problem, axis) for axis in (*outer, -1)], self.index)
        counts = *ints(len(outer), problem.channels), *map(self.index.type, (rows, self.pieces(line)))
        return self.over_pieces(text, kernel, (*head, Table(axes.tobytes()), *counts, *tail), rows, line)
