"""A loop nest over several arrays of one shape: merges axes, picks one to vectorise, and sets up `nest.cl`.

Lengths and strides go in a table, so the source depends only on types and on the kinds of access.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, c_name
from ...core.layout import FULL_ALIGNMENT, DType, Layout, Shape, ceil_div
from ...core.recipe import Argument, Launch, Operand, Scratch, Table, longs
from ..common.cpu.caches import outgrows_caches
from . import types

#: Keeps the driver from vectorising across work-items, and from halving our own vectors.
CPU_KERNEL = (
    "kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float4), min_vector_width(512)))"
)
#: A CPU's task is worth handing to another core from this many elements.
CPU_TASK = 8192
TASKS_PER_CORE = 4

_GPU_GROUP = 128
_GPU_ITEMS_PER_UNIT = 4096
#: Where a CPU's vectors are gathered, it takes this many from each line before it turns to the next line.
_TILE_VECTORS = 16
#: The same for a GPU's neighbouring work-items. Narrower vectors would store only parts of a cache line's sectors.
_GPU_TILE_VECTORS, _LEAST_TILED_WIDTH = 4, 4
_SHORT_AXIS, _LONG_AXIS = 4, 16
#: The floats in one non-temporal store, which must be aligned.
_STREAMED_LANES = FULL_ALIGNMENT // 4
#: In bytes. A processor's own prefetcher stops at the end of each page.
_FETCHED_AHEAD = 4096
_NO_OFFSET = np.int64(0)


class NestArray(NamedTuple):
    """One of a kernel's arrays, broadcast to the nest's shape."""

    argument: Operand | Scratch | Table
    layout: Layout
    is_written: bool = False


class Axis(NamedTuple):
    length: int
    #: One for each array.
    strides: Shape
    is_reduced: bool = False


class Nest:
    """The loops of one kernel, innermost first. `axes[0]` is vectorised.

    `looked_up` names arrays of indices. If one varies along `axes[0]`, or if the nest `is_scalar`, the vectors
    have a single element.
    """

    def __init__(
        self, arrays: Mapping[str, NestArray], device: Capabilities, reduced: Collection[int] = (),
        looked_up: Collection[str] = (), *, is_scalar: bool = False,
    ) -> None:  # fmt: skip
        self.arrays, self.device = arrays, device
        layouts = [array.layout for array in arrays.values()]
        main = max(arrays.values(), key=lambda array: (_elements(array.layout), array.is_written)).layout
        self.size, self.order = main.size, main.order
        self.axes = joined_axes(layouts, self.order, reduced)
        if device.kind == "cpu" and self.axes[0].length < _SHORT_AXIS:
            longer = next((i for i, axis in enumerate(self.axes) if axis.length >= _LONG_AXIS), 0)
            self.axes.insert(0, self.axes.pop(longer))
        inner = self.axes[0]
        if is_scalar or any(
            step for name, step in zip(arrays, inner.strides, strict=True) if name in looked_up
        ):
            self.width = 1
        elif device.kind == "cpu":
            self.width = min(device.vector_width, 1 << inner.length.bit_length() - 1)
        else:
            itemsize = min(
                layout.dtype.itemsize for layout in layouts if _elements(layout) == _elements(main)
            )
            self.width = math.gcd(inner.length, min(FULL_ALIGNMENT // itemsize, 8))
        farthest = max(self.size, *(abs(end) for layout in layouts for end in layout.extent))
        self.is_small = device.kind == "gpu" and farthest < 2**30

    @property
    def spare_axis(self) -> Axis:
        """An axis of length 1, to pad the nest to the rank that a kernel expects."""
        return Axis(1, (0,) * len(self.arrays))

    def fixed_along(self, axes: Sequence[Axis]) -> int:
        """A bit for each array that is broadcast along all these axes, so that its loads can be hoisted."""
        return sum(1 << i for i in range(len(self.arrays)) if not any(axis.strides[i] for axis in axes))

    def head(
        self, axes: Sequence[Axis], numbers: Mapping[str, "np.generic[Any]"], dtypes: Collection[DType] = (),
        *, has_scalars: bool = False, may_stream: bool = True,
    ) -> tuple[str, tuple[Argument, ...]]:  # fmt: skip
        """The source up to and with `nest.cl`, and the arguments of its PARAMETERS.

        Each array NAME has an index AT_NAME, `read_NAME(a, offset)`, and perhaps `write_NAME(a, offset, vector)`.
        With `has_scalars`, `read1_NAME` and `write1_NAME` take one element. A number is `a.NAME`.
        Unset `may_stream` if the kernel reads what it writes, or does not go through its arrays in order.
        """
        arguments: list[Argument] = []
        for array in self.arrays.values():
            arguments += (
                (array.argument, _NO_OFFSET) if isinstance(array.argument, Table) else (array.argument,)
            )
        rows = [(axis.length, *axis.strides) for axis in axes]
        if self.device.kind == "cpu":
            streamed = self._streamed() if may_stream else None
            rows.append((0, *(name == streamed for name in self.arrays)))
        table = np.array(rows, np.int32 if self.is_small else np.int64)
        text = _head_source(
            tuple([self._access(index, *item) for index, item in enumerate(self.arrays.items())]),
            tuple([(name, number.dtype) for name, number in numbers.items()]),
            frozenset(dtypes), len(axes), self.width, self.is_small, has_scalars, self.device,
        )  # fmt: skip
        return text, (*arguments, *numbers.values(), Table(table.tobytes()))

    def _streamed(self) -> str | None:
        """The array to write with non-temporal stores, which must fill whole cache lines.

        There is one at most, since two such streams from one loop are slower than none.
        """
        inner, arrays = self.axes[0], self.arrays.items()
        nbytes = sum(_elements(array.layout) * array.layout.dtype.itemsize for _, array in arrays)
        is_in_order = inner.length % self.width == 0 and set(inner.strides) <= {0, 1}
        if is_in_order and outgrows_caches(nbytes, self.device):
            for name, (_, layout, is_written) in arrays:
                if is_written and layout.is_dense(self.order):
                    return name
        return None

    def _access(self, index: int, name: str, array: NestArray) -> "_Access":
        layout, stride = array.layout, self.axes[0].strides[index]
        lanes = self.width if stride == 1 else 1
        if self.device.kind == "gpu":
            starts = (axis.strides[index] * layout.dtype.itemsize for axis in self.axes[1:])
            lanes = min(lanes, math.gcd(layout.alignment, *starts) // layout.dtype.itemsize)
        is_stream = (
            self.device.kind == "cpu" and stride == 1 and all(axis.strides[index] for axis in self.axes)
        )
        known_stride = stride if stride in (0, 1) else None
        return _Access(name, layout.dtype, array.is_written, known_stride, lanes, is_stream)

    def map(
        self, evaluate: str, numbers: Mapping[str, "np.generic[Any]"], dtypes: Collection[DType] = (),
        *, has_scalars: bool = False, may_stream: bool = True,
    ) -> Launch:  # fmt: skip
        """Launches map_cpu.cl or map_gpu.cl. `evaluate` defines `evaluate(const Arrays a, const offset_t *at)`."""
        device, (inner, *outer) = self.device, self.axes
        is_cpu = device.kind == "cpu"
        if not is_cpu:
            inner, *outer = self._tiled()
        fixed = self.fixed_along(outer[:1]) if outer else 0
        # Spare axes let one source serve a batch of one and of many.
        outer += [self.spare_axis] * ((3 if is_cpu else 1) - len(outer))
        vectors, lines = ceil_div(inner.length, self.width), self.size // inner.length
        if is_cpu:
            tasks = min(ceil_div(self.size, CPU_TASK), TASKS_PER_CORE * device.compute_units)
            is_gathered = lines > 1 and any(stride not in (0, 1) for stride in inner.strides)
            run = min(vectors, _TILE_VECTORS if is_gathered else ceil_div(vectors, ceil_div(tasks, lines)))
            pieces = ceil_div(vectors, run) * lines
            each = ceil_div(pieces, tasks)
            sizes, groups, group_size = longs(run, pieces, each), ceil_div(pieces, each), 1
        else:
            crowding = vectors * lines // (_GPU_ITEMS_PER_UNIT * device.cores)
            each = max(1, min(crowding, 4, outer[0].length)) if fixed else 1
            starts = ceil_div(outer[0].length, each)
            items, group_size = (
                vectors * starts * (lines // outer[0].length),
                min(_GPU_GROUP, device.max_group),
            )
            sizes, groups = longs(starts, items), ceil_div(items, group_size)
        text, arguments = self.head(
            [inner, *outer], numbers, dtypes, has_scalars=has_scalars, may_stream=may_stream
        )
        text += source.defines(FIXED=f"{fixed}L") + evaluate
        text += source.include(__file__, "map_cpu.cl" if is_cpu else "map_gpu.cl")
        return Launch(text, "map", (*arguments, *sizes), (groups,), (group_size,))

    def _tiled(self) -> list[Axis]:
        """The axes for a GPU's map. Where it transposes, neighbouring work-items form a tile.

        They take a short run along axis 0, and then go along the axis in which a gathered array is contiguous.
        """
        inner, *outer = self.axes
        gathered = [index for index, stride in enumerate(inner.strides) if stride not in (0, 1)]
        across = next((axis for axis in outer if any(axis.strides[index] == 1 for index in gathered)), None)
        if across is None or self.width < _LEAST_TILED_WIDTH:
            return self.axes
        run = math.gcd(inner.length, _GPU_TILE_VECTORS * self.width)
        outer.remove(across)
        rest = Axis(inner.length // run, tuple(run * stride for stride in inner.strides))
        return [inner._replace(length=run), across, rest, *outer]


class _Access(NamedTuple):
    """All that a kernel's source says of one array."""

    name: str
    dtype: DType
    is_written: bool
    #: Along axis 0: 0, 1, or None for a stride that the table gives.
    stride: int | None
    #: The elements of a vector that one access takes.
    lanes: int
    #: Whether a CPU goes through it once, in vectors. Then reads prefetch, and writes may be non-temporal.
    is_stream: bool

    @property
    def pointer(self) -> str:
        return f"{'' if self.is_written else 'const '}global {c_name(self.dtype)} *"

    def functions(self, index: int, width: int, device: Capabilities, mark: str = "") -> str:
        name, dtype, lanes = self.name, self.dtype, min(self.lanes, width)
        step = f"stride(a, 0, {index})" if self.stride is None else str(self.stride)
        vector, start = types.vector(dtype, width), f"{self.pointer}p = a.{name} + offset;"
        body = f"return {types.load(dtype, width, lanes, step, device)};"
        if self.is_stream and width > 1:
            body = f"fetch_soon(p + {_FETCHED_AHEAD // dtype.itemsize}); {body}"
        text = f"inline {vector} read{mark}_{name}(const Arrays a, offset_t offset) {{ {start} {body} }}"
        if self.is_written:
            body = types.store(dtype, width, lanes, step, device)
            if self.is_stream and dtype == FLOAT32 and width >= _STREAMED_LANES:
                streams = f"is_streamed(a, {index}) && (size_t)a.{name} % {FULL_ALIGNMENT} == 0"
                body = f"if ({streams}) {{ {_streaming(width)} }} else {{ {body} }}"
            body = f"{start} {body}"
            text += (
                f"\ninline void write{mark}_{name}(const Arrays a, offset_t offset, {vector} v) {{ {body} }}"
            )
        return text


def _streaming(width: int) -> str:
    """The statements that write the floats `v` to `p` with non-temporal stores."""
    statements = []
    for first in range(0, width, _STREAMED_LANES):
        lanes = "".join(f"{lane:x}" for lane in range(first, first + _STREAMED_LANES))
        statements.append(f"store_streaming(v.s{lanes}, (global float{_STREAMED_LANES} *)(p + {first}));")
    return " ".join(statements)


@lru_cache(maxsize=source.PARTS_KEPT)
def _head_source(
    arrays: tuple[_Access, ...], numbers: tuple[tuple[str, DType], ...], dtypes: frozenset[DType], axes: int,
    width: int, is_small: bool, has_scalars: bool, device: Capabilities,
) -> str:  # fmt: skip
    parameters, fields, values, functions = [], [], [], []
    for index, array in enumerate(arrays):
        name = array.name
        parameters.append(f"{array.pointer}restrict {name}, long {name}_offset")
        fields.append(f"{array.pointer}{name};")
        values.append(f"{name} + {name}_offset")
        functions += [f"#define AT_{name.upper()} {index}", array.functions(index, width, device)]
        if has_scalars:
            functions.append(array.functions(index, 1, device, "1"))
    for name, dtype in numbers:
        parameters.append(f"{c_name(dtype)} {name}")
        fields.append(f"{parameters[-1]};")
        values.append(name)
    constants = source.defines(
        offset_t="int" if is_small else "long", index_t="uint" if is_small else "ulong",
        WIDTH=width, ARRAYS=len(arrays), AXES=axes, IS_CPU=device.kind == "cpu",
        KERNEL=CPU_KERNEL if device.kind == "cpu" else "kernel",
        BROADCAST=f"{sum(1 << i for i, array in enumerate(arrays) if array.stride == 0)}L",
        CONTIGUOUS=f"{sum(1 << i for i, array in enumerate(arrays) if array.stride == 1)}L",
        PARAMETERS=", ".join([*parameters, "const global offset_t *restrict table"]),
        FIELDS=" ".join(fields), VALUES=", ".join(values),
    )  # fmt: skip
    text = types.prelude({*dtypes, *(array.dtype for array in arrays)}, width, device) + constants
    text += source.include(__file__, "../common/cpu/hints.cl") * any(array.is_stream for array in arrays)
    return text + source.include(__file__, "nest.cl") + "\n".join([*functions, ""])


def _elements(layout: Layout) -> int:
    return math.prod(compress(layout.shape, layout.strides))


def joined_axes(layouts: Sequence[Layout], order: Sequence[int], reduced: Collection[int]) -> list[Axis]:
    """The axes, innermost first, without those of length 1, and merged where every array's strides allow."""
    axes: list[Axis] = []
    shape, strides = layouts[0].shape, list(zip(*[layout.strides for layout in layouts], strict=True))
    for index in reversed(order):
        if shape[index] == 1:
            continue
        axis = Axis(shape[index], strides[index], index in reduced)
        if axes and axis[1:] == (tuple([axes[-1].length * s for s in axes[-1].strides]), axes[-1].is_reduced):
            axes[-1] = axes[-1]._replace(length=axes[-1].length * axis.length)
        else:
            axes.append(axis)
    return axes or [Axis(1, (1,) * len(layouts))]
