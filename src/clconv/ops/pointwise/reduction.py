"""How a reduction's work is divided among work-items, work-groups and splits."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import DType, ceil_div
from ...core.recipe import Launch, Scratch, Table, longs
from ..common.gpu_costs import WARP
from ..common.vectors import has_ampere_ptx
from . import types
from .formula import Formula, prelude
from .nest import CPU_TASK, TASKS_PER_CORE, Axis, Nest, NestArray
from .totals import accumulators, moments_source, neutrals, stage_source

#: The most values that a work-item adds to one total, in blocks. This bounds the rounding error.
_LONGEST_SUM = {"cpu": 65536, "gpu": 2048}
#: The terms in one block.
_BLOCK = {"cpu": 128, "gpu": 64}
#: The most vectors of totals that a CPU's task keeps: for a small array, whose columns the cores share out, and for a
#: large one, which memory serves faster in whole rows.
_CPU_CHUNK, _CPU_LONG_CHUNK = 32, 128
#: The elements in one split of a large array.
_CPU_SPLIT = 2**18
#: A second launch costs a CPU as much as this many elements.
_CPU_LAUNCH = 2**17
_GPU_GROUP = 256
_GPU_GROUPS_PER_UNIT = 4
#: Up to this many elements lie in a GPU's L2 cache, where reading this many neighbours at a time wastes nothing.
_GPU_CACHED, _GPU_LEAST_RUN = 2**23, 16
#: A GPU's work-item waits about as long for this many values as for a second launch.
_GPU_SHORT_SUM = 32
#: The vectors of a short row that a GPU's work-item keeps in registers. Rows of 3·2ⁿ are as common as those of 2ⁿ.
_OWN_TERMS = 3, 4
_SHORT_ROWS_GROUP = 128
#: The most totals of other splits that a work-item merges. Beyond that a second launch is faster.
_MOST_MERGED = 17
#: On one core, so many work-groups of several sums keep enough loads in flight, and leave less to merge.
_STREAMING_GROUPS = 2
#: From so many elements on, several sums are faster in splits that merge than in a few work-groups of many parts.
_LARGE_SUMS = 2**21


class Reduction:
    """One launch of a reduction kernel, for one formula or for several stages.

    The loop nest has axis 0, then the other reduced axes, the other kept ones, and an axis for the splits.
    A stage may read what those before it have stored, so a launch with several stages cannot be split.
    """

    def __init__(
        self,
        stages: Sequence[Formula],
        arrays: Mapping[str, NestArray],
        device: Capabilities,
        *,
        is_last: bool = False,
    ) -> None:
        used = {
            name: array for name, array in arrays.items() if any(name in stage.arrays for stage in stages)
        }
        # Merging moments is a long chain of operations, so a GPU gives each lane of them a work-item.
        is_scalar = is_last and device.kind == "gpu" and any(map(stages[0].is_moment, stages[0].totals))
        self.stages, self.nest = stages, Nest(used, device, stages[0].reduced, is_scalar=is_scalar)
        self.inner, *outer = self.nest.axes
        self.along_rows = self.inner.is_reduced
        self.reduced = [axis for axis in outer if axis.is_reduced]
        self.kept = [axis for axis in outer if not axis.is_reduced]
        vectors = ceil_div(self.inner.length, self.nest.width)
        along, across = (vectors, 1) if self.along_rows else (1, vectors)
        lines = math.prod(axis.length for axis in self.kept)
        # Splits alone then keep a CPU's cores busy.
        is_large = self.nest.size >= 2 * device.compute_units * _CPU_LAUNCH
        self.chunk = _CPU_LONG_CHUNK if is_large else _CPU_CHUNK
        #: The vectors in one total, the totals, and the units that a CPU's tasks are made of.
        self.terms = along * math.prod(axis.length for axis in self.reduced)
        self.results, self.units = across * lines, ceil_div(across, self.chunk) * lines
        #: The vectors of a row that each work-item takes in `short_rows_gpu.cl`, or 0 for any other kernel.
        self.own_terms = 0
        if device.kind == "gpu":
            # For coalescing, neighbouring work-items take neighbouring results. The second launch of a split
            # reduction has few results, so it takes fewer side by side, to have enough work-groups.
            self._share_out(device, min(_power_above(across), 4 if is_scalar else 2 if is_last else 8))

    def _share_out(self, device: Capabilities, neighbours: int) -> None:
        """Chooses the work-group's size, and `parts`, the number of its work-items that share each result."""
        kept = [accumulator for stage in self.stages for accumulator in accumulators(stage)]
        vector_bytes = max(types.computed(a.dtype).itemsize for a in kept) * (
            1 if self.along_rows else self.nest.width
        )
        # Each stage has an array in local memory, and one without totals still takes a word for each work-item.
        room = (
            device.usable_local_bytes
            * 3
            // (4 * (sum(a.vectors for a in kept) * vector_bytes + 4 * len(self.stages)))
        )
        self.group_size = _power_below(min(_GPU_GROUP, device.max_group, room))
        is_one_row = len(self.stages) > 1 and self.along_rows and not self.reduced
        if is_one_row and self.terms <= max(_OWN_TERMS) * self.group_size:
            self.parts = _power_above(ceil_div(self.terms, max(_OWN_TERMS)))
            self.own_terms = min(own for own in _OWN_TERMS if own * self.parts >= self.terms)
            self.group_size = min(self.group_size, max(self.parts, _SHORT_ROWS_GROUP))
            return
        self.parts = min(max(self.group_size // neighbours, 1), _power_above(ceil_div(self.terms, 4)))
        plenty = 4 * _GPU_GROUPS_PER_UNIT * device.cores
        while self.parts > (32 if self.along_rows else 1) and self._groups() > plenty:
            self.parts //= 2
        is_long = self.nest.size >= _LARGE_SUMS and self.terms > _GPU_SHORT_SUM * self.parts
        is_split = is_long and self._merges_several_sums
        if not self.along_rows and self.nest.size <= _GPU_CACHED and not is_split:
            self._shorten_columns(device)

    @property
    def _merges_several_sums(self) -> bool:
        """Whether it sums several values down columns, as a norm's gradient does, on a GPU that can merge splits."""
        has_several = len(accumulators(self.stages[0])) > 1
        return has_several and not self.along_rows and self.nest.device.has("mma")

    def _shorten_columns(self, device: Capabilities) -> None:
        """A small reduction waits for one load after another, so more work-items share each of its results."""
        most = self.group_size * self.nest.width // _GPU_LEAST_RUN
        if self.terms <= _GPU_SHORT_SUM * most:
            while (
                self.parts < most and self.terms > 8 * self.parts and 2 * self._groups() <= self._wave_size()
            ):
                self.parts *= 2

    def _wave_size(self) -> int:
        """The work-groups that a GPU runs at once. Wide vectors of moments take so many registers that it is few."""
        device, lanes = self.nest.device, 1 if self.along_rows else self.nest.width
        words = max(sum(a.vectors for a in accumulators(stage)) for stage in self.stages) * lanes
        is_streaming = self._merges_several_sums and 4 * self._groups() <= device.cores
        most = _STREAMING_GROUPS if is_streaming else _GPU_GROUPS_PER_UNIT
        return min(device.occupancy(self.group_size, 24 + 9 * words // 4), most) * device.cores

    def _groups(self) -> int:
        return ceil_div(self.results, self.group_size // self.parts)

    def useful_splits(self) -> int:
        """Into how many splits to cut each total's terms, to fill the device and to bound the rounding error."""
        device, terms = self.nest.device, self.terms
        if device.kind == "cpu":
            wanted = (
                ceil_div(2 * device.compute_units, self.units) if self.units % device.compute_units else 1
            )
            wanted = min(wanted, self.nest.size // _CPU_LAUNCH)
            if wanted > 1 and not self.along_rows:  # see reduce_cpu.cl for why short splits pay
                wanted *= max(1, min(self.nest.size // _CPU_SPLIT, terms // _BLOCK["cpu"]) // wanted)
        else:
            terms = ceil_div(terms, self.parts)
            wanted = self._wave_size() // self._groups()
            wanted = min(wanted, terms // 4) if terms > _GPU_SHORT_SUM else 1
        return min(max(wanted, ceil_div(terms, _LONGEST_SUM[device.kind])), terms)

    def can_merge(self, splits: int) -> bool:
        """Whether the launch can merge so many splits itself. OpenCL 1.2 has no fence between work-groups; PTX has."""
        return self.nest.device.has("mma") and splits <= _MOST_MERGED * self.parts

    def launch(self, splits: int = 1, pitch: int = 0, *, merges: bool = False) -> Launch:
        """Scratch arrays take each split's results, `pitch` apart, unless it `merges` them."""
        nest, device = self.nest, self.nest.device
        is_cpu, fixed = device.kind == "cpu", nest.fixed_along([self.inner] * self.along_rows + self.reduced)
        if is_cpu:
            tasks = min(ceil_div(nest.size // splits, CPU_TASK), TASKS_PER_CORE * device.compute_units)
            groups, group_size, sizes = min(self.units, tasks), 1, longs(self.terms, self.units, self.chunk)
            # Several rows at a time only if one array is streamed. With more, addresses spill and hardware prefetch
            # fails.
            rows = 4 if len(nest.arrays) - fixed.bit_count() == 1 else 1
            constants = source.defines(CHUNK=1 if self.along_rows else _CPU_LONG_CHUNK, ROWS=rows)
        else:
            groups, group_size, sizes = (
                self._groups(),
                self.group_size,
                longs(self.terms, self.results, self.parts),
            )
            constants = source.defines(THREADS=group_size, MERGES_SPLITS=merges)
        merging: tuple[Scratch, Table] | tuple[()] = ()
        if merges:
            constants += source.defines(ARRIVES_IN_PTX=has_ampere_ptx(device))
            constants += source.include(__file__, "last_arrival.cl")
            # Each word may take 8 bytes.
            words = sum(a.vectors for a in accumulators(self.stages[0])) * (
                1 if self.along_rows else nest.width
            )
            partials = Scratch("partials", groups * ceil_div(splits, self.parts) * group_size * words * 8)
            merging = partials, Table(bytes(4 * groups))

        kept = self.kept + [nest.spare_axis] * ((2 if is_cpu else 1) - len(self.kept))
        apart = tuple(pitch * isinstance(array.argument, Scratch) for array in nest.arrays.values())
        numbers: dict[str, np.generic[Any]] = {}
        for stage in self.stages:
            numbers |= stage.numbers | neutrals(stage)
        dtypes = {dtype for stage in self.stages for dtype in stage.dtypes}
        axes = self.inner, *self.reduced, *kept, Axis(splits, apart)
        may_stream = len(self.stages) == 1 and self.inner.length <= self.chunk * nest.width
        text, arguments = nest.head(
            axes, numbers, dtypes, has_scalars=self.along_rows or merges, may_stream=may_stream
        )
        stages = tuple(stage.shapeless for stage in self.stages)
        text += constants + source.defines(
            ALONG_ROWS=self.along_rows,
            FIRST_KEPT=1 + len(self.reduced),
            FIXED=f"{fixed}L",
            BLOCK=_BLOCK[device.kind],
        )
        text += _stages_source(stages, nest.width, self.along_rows, self.own_terms, device)
        return Launch(text, "reduce", (*arguments, *sizes, *merging), (splits * groups,), (group_size,))


@lru_cache(maxsize=source.PARTS_KEPT)
def _stages_source(
    stages: tuple[Formula, ...], width: int, along_rows: bool, own_terms: int, device: Capabilities
) -> str:
    text = prelude(stages, width, device) + moments_source(stages, width, _BLOCK[device.kind])
    text += source.include(__file__, "stages.cl")
    kernel_file, stage_file = f"reduce_{device.kind}.cl", f"stage_{device.kind}.cl"
    forwarded = _forwarded(stages) if own_terms else None
    if forwarded is not None:
        fields = "".join(f"{types.vector(dtype, 1)} {name}; " for name, dtype in forwarded.items())
        text += f"typedef struct {{ {fields or 'int unused; '}}} Forwarded;\n"
        kernel_file, stage_file = "short_rows_gpu.cl", "short_stage_gpu.cl"
        text += source.defines(OWN_TERMS=own_terms, SHUFFLED_LANES=WARP if device.has("ptx") else 1)
        text += source.include(__file__, "../common/shuffle.cl") * device.has("ptx")
    for index, stage in enumerate(stages):
        text += "#undef STAGE\n#undef HAS_TOTALS\n" + source.defines(
            STAGE=index, HAS_TOTALS=bool(stage.totals)
        )
        text += stage_source(stage, width, along_rows, device.kind == "cpu", forwarded)
        text += source.include(__file__, stage_file)
    text += source.defines(RUN_STAGES=" ".join(f"RUN_STAGE({index})" for index in range(len(stages))))
    return text + source.include(__file__, kernel_file)


def _forwarded(stages: Sequence[Formula]) -> dict[str, DType]:
    """The results of totals that later stages can take from registers: those that a store does not round."""
    found = {name: stage.steps[step].dtype for stage in stages for name, step in stage.final_stores}
    return {name: dtype for name, dtype in found.items() if dtype == types.computed(dtype)}


def _power_below(value: int) -> int:
    return 1 << value.bit_length() - 1


def _power_above(value: int) -> int:
    return 1 << (value - 1).bit_length()
