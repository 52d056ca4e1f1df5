"""Shapes, slices and sequences"""

import itertools
import math
from typing import Any, Literal

import numpy as np

from ...core.errors import ArgumentError
from ...core.layout import Array, DType, ceil_div
from ...graph.builder import Graph, varying
from ...graph.ir import Value
from ...graph.lengths import resolver
from ...ops.indexing.tables import LONGEST
from ..files import TYPES
from .pointwise import unknown_type
from .registry import Known, Sized, along, axes_of, axis_of, operator, whole_numbers

#: These read only the shapes and types of their inputs from this position on.
SHAPE_READERS = {"Shape": 0, "Size": 0, "EyeLike": 0, "SequenceLength": 0, "CastLike": 1}
#: No model has this operator: `rewrites.py` makes it.
BORDER = "clconv.Border"
_LONGEST_SEQUENCE = 65536
#: onnxruntime reads these ends of a Slice as "to the end" in either direction, and exporters write flips with them.
#: By the specification a backward slice to there is empty.
_OPEN_ENDS = 2**31 - 1, 2**63 - 1


@operator("Identity")
def identity(g: Graph, input: Value) -> Value:
    return input


@operator("Shape")
def shape_of(g: Graph, data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.constant(np.array(data.shape[start:end], object))


@operator("Size")
def size_of(g: Graph, data: Value) -> Value:
    return g.constant(data.size, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(g: Graph, shape: Sized, *, value: Array | None = None) -> Value:
    number = np.zeros((), np.float32) if value is None else value
    return g.full(whole_numbers(shape), number.item(), number.dtype)


@operator("Range", ignored=("stash_type",))
def range_of(g: Graph, start: Sized, limit: Sized, delta: Sized) -> Value:
    terms = first, end, step = [_number(term) for term in (start, limit, delta)]
    if not step:
        raise ArgumentError(f"the range from {first} to {end} by 0 has no end")
    symbols = g.symbols if resolver(terms) else None
    if float not in map(type, terms):
        count = max(ceil_div(end - first, step), 0)
    else:
        count = symbols.opaque(_steps, *terms) if symbols else _steps(*terms)
    if count > LONGEST:
        raise ArgumentError(f"the range from {first} to {end} by {step} has over {LONGEST:,} elements")
    if symbols:
        return g.computed(_progression, (first, step, count, start.dtype), [count], start.dtype)
    return g.constant(_progression(first, step, count, start.dtype))


def _steps(first: float, end: float, step: float) -> int:
    return max(math.ceil((end - first) / step), 0)


def _number(value: Value) -> Any:
    """Its single element: an int or a `Length` if it is whole, and otherwise a float."""
    if value.dtype.kind == "i" or value.lengths is not None:
        (number,) = whole_numbers(value)
        return number
    real = float(varying.pinned(value).item())
    return int(real) if real.is_integer() and abs(real) < 2**53 else real


def _progression(first: float, step: float, count: int, dtype: DType) -> Array:
    return (first + np.arange(count) * step).astype(dtype)


@operator("EyeLike", objection=unknown_type)
def eye_like(g: Graph, input: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = input.shape
    is_diagonal = g.apply("equal", g.reshape(g.arange(rows), (rows, 1)) + k, g.arange(columns))
    return g.cast(is_diagonal, TYPES.get(dtype, input.dtype))


@operator("Reshape")
def reshape(g: Graph, data: Value, shape: Sized, *, allowzero: int = 0) -> Value:
    lengths = whole_numbers(shape)
    return g.reshape(data, [n if n or allowzero else data.shape[axis] for axis, n in enumerate(lengths)])


@operator("Flatten")
def flatten(g: Graph, input: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == input.ndim else axis_of(axis, input.ndim)
    return g.reshape(input, (math.prod(input.shape[:cut]), math.prod(input.shape[cut:])))


@operator("Squeeze")
def squeeze(g: Graph, data: Value, axes: Known | None = None) -> Value:
    ones = [axis for axis, length in enumerate(data.shape) if length == 1]
    dropped = ones if axes is None or not axes.size else axes_of(axes, data.ndim)
    if not set(dropped) <= set(ones):
        raise ArgumentError(f"the axes {dropped} of the shape {data.shape} are not all of length 1")
    return g.reshape(data, [length for axis, length in enumerate(data.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(g: Graph, data: Value, axes: Known) -> Value:
    shape = list(data.shape)
    for axis in sorted(axes_of(axes, data.ndim + axes.size)):
        shape.insert(axis, 1)
    return g.reshape(data, shape)


@operator("Transpose")
def transpose(g: Graph, data: Value, *, perm: list[int] | None = None) -> Value:
    return g.transpose(data, perm or range(data.ndim)[::-1])


@operator("Expand")
def expand(g: Graph, input: Value, shape: Sized) -> Value:
    return g.expand(input, whole_numbers(shape))


@operator("Tile")
def tile(g: Graph, input: Value, repeats: Sized) -> Value:
    if repeats.size != input.ndim:
        raise ArgumentError(f"repeats {whole_numbers(repeats)} do not suit an input of shape {input.shape}")
    pairs = list(zip(whole_numbers(repeats), input.shape, strict=True))
    spaced = g.reshape(input, [n for length in input.shape for n in (1, length)])
    return g.reshape(g.expand(spaced, [n for pair in pairs for n in pair]), [a * b for a, b in pairs])


@operator("Concat")
def concat(g: Graph, *inputs: Value, axis: int) -> Value:
    return g.concat([part for part in inputs if part.shape != (0,)] or inputs, axis)


@operator(BORDER)
def border(g: Graph, before: Sized, data: Value, after: Sized, *, axis: int, value: Array) -> Value:
    """Concatenates `data` between two arrays that are full of `value`, and whose shapes are given."""
    axis, shapes = axis_of(axis, data.ndim), (whole_numbers(before), whole_numbers(after))
    fits = all(
        len(shape) == data.ndim
        and all(n >= 0 if a == axis else n == data.shape[a] for a, n in enumerate(shape))
        for shape in shapes
    )
    if fits and resolver(shapes) and value.dtype == data.dtype:
        widths = [(shapes[0][a], shapes[1][a]) if a == axis else (0, 0) for a in range(data.ndim)]
        return g.pad(data, widths, fill=value.item())
    first, last = (g.full(shape, value.item(), value.dtype) for shape in shapes)
    return concat(g, first, data, last, axis=axis)


@operator("Slice")
def strided_slice(
    g: Graph, data: Value, starts: Sized, ends: Sized, axes: Known | None = None, steps: Known | None = None
) -> Value:
    chosen = axes_of(list(range(starts.size)) if axes is None else axes, data.ndim)
    strides = [1] * starts.size if steps is None else whole_numbers(steps)
    slices = [slice(None)] * data.ndim
    for axis, start, end, step in zip(
        chosen, whole_numbers(starts), whole_numbers(ends), strides, strict=True
    ):
        first = max(start, -data.shape[axis])  # ONNX holds a start inside the axis
        slices[axis] = slice(first, None if end in _OPEN_ENDS else end, step)
    return g.slice(data, slices)


def _pieces(g: Graph, x: Value, axis: int, lengths: list[int]) -> list[Value]:
    if sum(lengths) != x.shape[axis] or any(length < 0 for length in lengths):
        raise ArgumentError(f"cannot split axis {axis} of the shape {x.shape} into {lengths}")
    edges = itertools.accumulate(lengths, initial=0)
    return [g.slice(x, along(axis, start, stop)) for start, stop in itertools.pairwise(edges)]


@operator("Split", ignored=("num_outputs",))
def split(g: Graph, input: Value, split: Sized | None = None, *, axis: int = 0, outputs: int) -> list[Value]:
    axis = axis_of(axis, input.ndim)
    if split is not None and split.size:
        return _pieces(g, input, axis, whole_numbers(split))
    length = input.shape[axis]
    each = ceil_div(length, outputs)
    return _pieces(g, input, axis, [max(min(each, length - index * each), 0) for index in range(outputs)])


@operator("DepthToSpace")
def depth_to_space(g: Graph, input: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), b = input.shape, blocksize
    depth = c // (b * b)
    parts, order = (
        ((b, b, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, b, b), (0, 1, 4, 2, 5, 3))
    )
    return g.reshape(g.transpose(g.reshape(input, (n, *parts, h, w)), order), (n, depth, h * b, w * b))


@operator("SpaceToDepth")
def space_to_depth(g: Graph, input: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), b = input.shape, blocksize
    blocks = g.reshape(input, (n, c, h // b, b, w // b, b))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return g.reshape(g.transpose(blocks, order), (n, c * b * b, h // b, w // b))


# A sequence is a tuple while the graph is built, and leaves no trace in it. One that crosses a cut stays with the
# host, where `control_flow.py` works on it.

SEQUENCE_MAKERS = "SequenceConstruct", "SequenceEmpty", "SplitToSequence", "SequenceInsert", "SequenceErase"


def sequence_place(position: int, count: int, *, may_be_end: bool = False) -> int:
    if not -count <= position < count + may_be_end:
        raise ArgumentError(f"a sequence of {count} tensors has no position {position}")
    return position + count * (position < 0)


@operator("SequenceConstruct")
def sequence_construct(g: Graph, *inputs: Value) -> tuple[Value, ...]:
    return inputs


@operator("SequenceEmpty", ignored=("dtype",))
def sequence_empty(g: Graph) -> tuple[Value, ...]:
    return ()


@operator("SplitToSequence")
def split_to_sequence(
    g: Graph, input: Value, split: Known | None = None, *, axis: int = 0, keepdims: int = 1
) -> tuple[Value, ...]:
    axis = axis_of(axis, input.ndim)
    if split is not None and split.ndim:
        return tuple(_pieces(g, input, axis, whole_numbers(split)))
    length, each = input.shape[axis], 1 if split is None else int(split.item())
    if not 0 <= length / each <= _LONGEST_SEQUENCE:
        raise ArgumentError(f"pieces of {each} from {length} are not a sequence of up to {_LONGEST_SEQUENCE}")
    pieces = _pieces(g, input, axis, [min(each, length - start) for start in range(0, length, each)])
    return tuple(
        pieces if keepdims or split is not None else (squeeze(g, p, np.array([axis])) for p in pieces)
    )


@operator("SequenceAt")
def sequence_at(g: Graph, sequence: tuple[Value, ...], position: Known) -> Value:
    return sequence[sequence_place(int(position.item()), len(sequence))]


@operator("SequenceInsert")
def sequence_insert(
    g: Graph, sequence: tuple[Value, ...], tensor: Value, position: Known | None = None
) -> tuple[Value, ...]:
    place = (
        len(sequence)
        if position is None
        else sequence_place(int(position.item()), len(sequence), may_be_end=True)
    )
    return *sequence[:place], tensor, *sequence[place:]


@operator("SequenceErase")
def sequence_erase(g: Graph, sequence: tuple[Value, ...], position: Known | None = None) -> tuple[Value, ...]:
    place = sequence_place(-1 if position is None else int(position.item()), len(sequence))
    return sequence[:place] + sequence[place + 1 :]


@operator("SequenceLength")
def sequence_length(g: Graph, sequence: tuple[Value, ...]) -> Value:
    return g.constant(np.int64(len(sequence)))


@operator("ConcatFromSequence")
def concat_from_sequence(g: Graph, sequence: tuple[Value, ...], *, axis: int, new_axis: int = 0) -> Value:
    return g.concat([unsqueeze(g, part, np.array([axis])) if new_axis else part for part in sequence], axis)
