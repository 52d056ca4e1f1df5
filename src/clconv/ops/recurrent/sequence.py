"""The recipe for a recurrent layer, by `sequence.cl`. The steps, the batch and the hidden size are kernel arguments."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...core import source
from ...core.activation import BuiltIn, clip
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, FLOAT64, accumulator_type, c_name
from ...core.layout import DType, Layout, ceil_div, round_up
from ...core.recipe import Arguments, Launch, Operand, Packed, Recipe, Scratch, ints, longs
from ..common.activations import fast_forms_source, for_result
from ..common.vectors import vector_source
from ..pointwise.nest import CPU_KERNEL
from .cell import Cell

#: How many sequences may share each load of a weight.
ROWS = 1, 2, 4, 8
_GPU_THREADS, _PACKING_THREADS = 256, 64
#: The fewest units in a GPU's block: a warp then reads whole cache lines.
_LEAST_GPU_BLOCK = 32
_STATE_ROWS = 4
#: Rough figures that only rank the tilings: the bytes of weights that a core reads from its cache in a clock, and
#: the price of one more launch, which must also be planned.
_BYTES_PER_CLOCK = {"cpu": 24, "gpu": 48}
_LAUNCH_SECONDS = {"cpu": 30e-6, "gpu": 15e-6}
#: What a tick costs however few units it has.
_LEAST_TICK_SECONDS = 1e-6
#: A long sequence is cut into launches of about this long, so that no display's watchdog stops one.
_LONGEST_LAUNCH_SECONDS = 0.05
#: The operands that fill the kernel's first parameters, in order. A layer has only some of the last four.
_OPERANDS = (
    "gates", "lengths", "initial_hidden", "output", "final_hidden", "initial_cell", "final_cell", "peepholes", "bias",
)  # fmt: skip


class _Tiling(NamedTuple):
    #: The estimated time of one step.
    seconds: float
    rows: int
    #: The work-groups that share one sequence's units, and the units that a work-group takes at a time.
    slices: int
    block: int


def recurrent_recipe(
    cell: Cell, layouts: Mapping[str, Layout], device: Capabilities, rows: int | None = None
) -> Recipe:
    """`rows` asks for one of `ROWS`, or the nearest that the device allows, in place of the fastest."""
    (steps, batch, directions, gates, hidden), dtype = layouts["gates"].shape, layouts["gates"].dtype
    tiling = min(
        _tilings(cell, batch, hidden, dtype, device),
        key=lambda tiling: (abs(tiling.rows - rows) if rows else 0, tiling),
    )
    text = _source(cell, dtype, device, tiling.rows, has_terms="peepholes" in layouts or "bias" in layouts)
    pitch = round_up(hidden, tiling.block)

    size, packers = directions * pitch * hidden * gates, min(_PACKING_THREADS, device.max_group)
    to_pack: Arguments = Operand("weight"), *ints(hidden, tiling.block), *longs(size)
    packed = Packed(
        size * dtype.itemsize, Launch(text, "pack", to_pack, (ceil_div(size, packers),), (packers,))
    )
    states = Scratch("states", directions * batch * _STATE_ROWS * pitch * accumulator_type(dtype).itemsize)
    arguments: Arguments = (
        *(Operand(name) for name in _OPERANDS if name in layouts), packed, states, *longs(steps, batch),
        *ints(hidden, tiling.block, tiling.slices),
    )  # fmt: skip
    groups, threads = (directions * ceil_div(batch, tiling.rows) * tiling.slices,), (_threads(device),)
    # The last phase of step -1 fetches the initial states.
    first, end = cell.phases - 1, (steps + 1) * cell.phases
    at_once = 1 if tiling.slices > 1 else math.ceil(_LONGEST_LAUNCH_SECONDS / tiling.seconds)
    return Recipe(
        tuple(
            Launch(text, "recur", (*arguments, *longs(tick, min(tick + at_once, end))), groups, threads)
            for tick in range(first, end, at_once)
        )
    )


def _threads(device: Capabilities) -> int:
    return 1 if device.kind == "cpu" else 1 << min(_GPU_THREADS, device.max_group).bit_length() - 1


def _lanes(dtype: DType, device: Capabilities) -> int:
    return device.vector_width * 4 // accumulator_type(dtype).itemsize if device.kind == "cpu" else 1


def _tilings(cell: Cell, batch: int, hidden: int, dtype: DType, device: Capabilities) -> Iterator[_Tiling]:
    """Whole sequences in each work-group need one launch. Slices of them use more cores, and a launch for each tick."""
    is_cpu, threads, lanes = device.kind == "cpu", _threads(device), _lanes(dtype, device)
    cores = device.compute_units if is_cpu else device.cores
    for rows in ROWS:
        if is_cpu:
            fits = (rows + 1) * cell.gates < device.vector_registers
        else:
            fits = rows * cell.gates * threads * accumulator_type(dtype).itemsize <= device.usable_local_bytes
        if rows > 1 and not fits:
            return
        tiles = len(cell.backwards) * ceil_div(batch, rows)
        # The loads of the state take about as long as the multiply-adds that use them.
        weight_seconds = max(
            dtype.itemsize / _BYTES_PER_CLOCK[device.kind] / device.clock_hz,
            2 * rows * cores / device.fma_rate,
        )
        whole = lanes if is_cpu else min(1 << (hidden - 1).bit_length(), threads)
        narrow = lanes if is_cpu else min(_LEAST_GPU_BLOCK, threads)
        for slices, block in (1, whole), (min(ceil_div(cores, tiles), ceil_div(hidden, narrow)), narrow):
            weights = ceil_div(hidden, block * slices) * block * cell.gates * hidden
            seconds = ceil_div(tiles * slices, cores) * (weights * weight_seconds + _LEAST_TICK_SECONDS)
            yield _Tiling(
                seconds + (slices > 1) * cell.phases * _LAUNCH_SECONDS[device.kind], rows, slices, block
            )
            if narrow >= hidden or tiles >= cores:
                break


def _source(cell: Cell, dtype: DType, device: Capabilities, rows: int, *, has_terms: bool) -> str:
    is_cpu, lanes = device.kind == "cpu", _lanes(dtype, device)
    backwards = sum(is_backwards << way for way, is_backwards in enumerate(cell.backwards))
    constants = source.defines(
        KERNEL=CPU_KERNEL if is_cpu else "kernel", vector=f"acc{lanes}", LANES=lanes, ROWS=rows,
        THREADS=_threads(device), UNROLLED=4 if is_cpu else max(8 // rows, 2),
        CHAINS=min(max(8 // (rows * cell.gates), 1), 4) if is_cpu else 1, GATES=cell.gates, PHASES=cell.phases,
        DIRECTIONS=len(cell.backwards), IS_LSTM=cell.kind == "lstm", IS_GRU=cell.kind == "gru", HAS_TERMS=has_terms,
        COUPLES_GATES=cell.couples_gates,
    )  # fmt: skip
    text = (
        vector_source(dtype, device) + constants + f"#define IS_BACKWARDS(way) ({backwards} >> (way) & 1)\n"
    )
    return text + _activations(cell, dtype, device) + source.include(__file__, "sequence.cl")


def _activations(cell: Cell, dtype: DType, device: Capabilities) -> str:
    """Defines `activate_f`, `activate_g` and `activate_h`. States are float32 in any run, so none may be rough."""
    lanes, is_fast = _lanes(dtype, device), dtype != FLOAT64

    def written(function: BuiltIn) -> str:
        if not (is_fast and function.fast):
            return function.expression
        return for_result(function.fast, FLOAT32).replace("_T(", f"_{c_name(FLOAT32, lanes)}(")

    text = fast_forms_source([lanes], device) if is_fast else ""
    for name, functions in zip("fgh", zip(*cell.activations, strict=True), strict=False):
        body = f"x = {written(clip(-cell.clip, cell.clip))}; " * (name != "h" and cell.clip < math.inf)
        body += f"if (way) return {written(functions[-1])}; " * (functions[-1] != functions[0])
        text += (
            f"inline vector activate_{name}(vector x, int way) {{ {body}return {written(functions[0])}; }}\n"
        )
    return text
