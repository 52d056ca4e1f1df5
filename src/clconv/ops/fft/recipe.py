"""The launches of a batch of transforms. One kernel serves every length, batch and layout of a type."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import DType, Layout, ceil_div
from ...core.recipe import Argument, Launch, Operand, Recipe, Scratch, Table, ints, longs, struct_of
from ..pointwise.nest import CPU_KERNEL, CPU_TASK, TASKS_PER_CORE, joined_axes
from .passes import Resources, passes_of, passes_source, resources_of
from .stages import Stage, Transform, stages_of

#: A GPU's tile has at least this many elements for each work-item, even if that leaves cores idle.
_LEAST_EACH = 2
_GROUPS_PER_CORE = 4
#: How many times as long a CPU takes over a tile that it must load or store number by number.
_SCATTERED_COST = 3


class _Side(NamedTuple):
    """What a stage reads or writes."""

    argument: Operand | Scratch
    #: Along the axes of the batch, from one position to the next, and from a real part to the imaginary one.
    strides: Sequence[int]
    step: int
    part: int
    #: The positions that have a real part, and those that have an imaginary one.
    reals: int
    imaginaries: int

    def paired(self) -> "_Side":
        """A real array as a complex one of half the length."""
        return _Side(
            self.argument, self.strides, 2 * self.step, self.step, ceil_div(self.reals, 2), self.reals // 2
        )


class _Axis(NamedTuple):
    """As in stage.cl."""

    length: int
    x: int
    y: int
    j: int = 0


def fft_recipe(
    transform: Transform, x: Layout, y: Layout, axis: int, device: Capabilities, *, has_window: bool = False
) -> Recipe:
    """Transforms the operand "input" along `axis` into "output". Both are float32 or float64, with any strides.

    The last axis holds a real part, or that and an imaginary one. The input is cut, or padded with zeros, to suit the
    length. An inverse divides by the length. With `has_window`, the input has that length, and is multiplied by the
    contiguous operand "window".
    """
    resources, n = resources_of(device, x.dtype), transform.length
    stages = stages_of(transform, x.dtype, resources)
    others = [
        layout._replace(shape=tuple(1 if a == axis else length for a, length in enumerate(y.shape[:-1])))
        for layout in (x, y)
    ]
    batch = joined_axes(others, [a for a in y.order if a != len(y.shape) - 1], ())
    lengths = [loop.length for loop in batch]

    def operand(name: str, index: int, layout: Layout, most: int) -> _Side:
        count, strides = min(layout.shape[axis], most), [loop.strides[index] for loop in batch]
        return _Side(
            Operand(name),
            strides,
            layout.strides[axis],
            layout.strides[-1],
            count,
            count * (layout.shape[-1] - 1),
        )

    size = stages[0].length * stages[0].hop
    strides = [2 * size * math.prod(lengths[:index]) for index in range(len(lengths))]
    nbytes = 2 * size * math.prod(lengths) * x.dtype.itemsize
    sides = [
        operand("input", 0, x, n // 2 + 1 if transform.source == "hermitian" else n),
        *(
            _Side(Scratch(("even", "odd")[index % 2], nbytes, like_operand=True), strides, 2, 1, size, size)
            for index in range(len(stages) - 1)
        ),
        operand("output", 1, y, n),
    ]
    return Recipe(
        tuple(
            _launch(
                stage, n, lengths, sides[index], sides[index + 1], x.dtype, device, has_window and index == 0
            )
            for index, stage in enumerate(stages)
        )
    )


def _launch(
    stage: Stage, n: int, batch: Sequence[int], x: _Side, y: _Side, dtype: DType, device: Capabilities,
    has_window: bool,
) -> Launch:  # fmt: skip
    resources, passes = resources_of(device, dtype), passes_of(stage.length, dtype)
    is_paired = stage.source == "paired"
    x, y = x.paired() if is_paired else x, y.paired() if stage.result == "paired" else y
    axes = [_Axis(*loop) for loop in zip(batch, x.strides, y.strides, strict=True)]
    if stage.hop > 1:  # the lanes are neighbouring positions
        blocks = _Axis(stage.hop // stage.span, 0, stage.span * stage.length * y.step, stage.span)
        axes = [_Axis(stage.span, 0, y.step, 1)] * (stage.span > 1) + [blocks] + axes
        lanes = _tile_lanes(stage, axes, resources, device)
    else:
        lanes = _tile_lanes(stage, axes, resources, device)
        axes.sort(key=lambda axis: _cost_as_lanes(axis, lanes, x, y))
    tiles = ceil_div(axes[0].length, lanes) * math.prod(axis.length for axis in axes[1:])
    numbers = struct_of(
        *longs(x.step, x.part, y.step * stage.span, y.part, tiles),
        passes.radices,
        *ints(stage.length, stage.hop, len(axes), lanes, y.reals if stage.result == "half" else stage.length),
        *ints(x.reals, x.imaginaries, y.reals, y.imaginaries),
        *ints(n * (stage.source in ("hermitian", "half")), stage.source == "half", stage.result == "half"),
        *ints(has_window * (1 + is_paired), is_paired, bool(stage.before), bool(stage.after)),
    )
    sign, last_sign = (-1 if flips else 1 for flips in (stage.conjugates_source, stage.conjugates_result))
    arguments: tuple[Argument, ...] = (
        x.argument, y.argument, Operand("window") if has_window else x.argument, Table(stage.before),
        Table(stage.after), passes.roots, passes.order, Table(np.array(axes, np.int64).tobytes()), numbers,
        *map(dtype.type, (sign, stage.scale, stage.scale * last_sign)),
    )  # fmt: skip
    text = passes_source(dtype, resources)
    if device.kind == "gpu":
        return Launch(
            text + source.include(__file__, "gpu.cl"), "fft", arguments, (tiles,), (resources.threads,)
        )
    width = resources.width
    text += source.defines(KERNEL=CPU_KERNEL, load_vector=f"load{width}", store_vector=f"store{width}")
    tasks = min(ceil_div(tiles * width * stage.length, CPU_TASK), TASKS_PER_CORE * device.compute_units)
    each = ceil_div(tiles, tasks)
    return Launch(
        text + source.include(__file__, "cpu.cl"),
        "fft",
        (*arguments, *longs(each)),
        (ceil_div(tiles, each),),
        (1,),
    )


def _tile_lanes(stage: Stage, axes: Sequence[_Axis], resources: Resources, device: Capabilities) -> int:
    """A GPU's tile fills local memory, unless that would leave too few work-groups."""
    if device.kind == "cpu":
        return resources.width
    spread = math.prod(axis.length for axis in axes) // (_GROUPS_PER_CORE * device.cores)
    least = ceil_div(_LEAST_EACH * resources.threads, stage.length)
    return min(resources.capacity // stage.length, 1 << (max(spread, least) - 1).bit_length())


def _cost_as_lanes(axis: _Axis, lanes: int, x: _Side, y: _Side) -> float:
    """The work for each FFT: tiles should be full, and either their lanes or their elements contiguous."""
    scattered = sum(min(abs(stride), abs(side.step)) > 2 for stride, side in ((axis.x, x), (axis.y, y)))
    return ceil_div(axis.length, lanes) / axis.length * (1 + _SCATTERED_COST * scattered)
