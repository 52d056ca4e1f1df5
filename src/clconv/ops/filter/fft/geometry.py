"""The axes of a correlation, and its tiles.

The *extended* input has the border that the windows need, so that output i reads its positions from i on. A *tile* is
a box of that, as large as the transform. It gives the outputs whose windows it holds. One complex transform takes a
*pair*: two real tiles of one item of the batch, or the two parts of a complex tile. Along a single axis, a long tile is
*folded* into rows, and transformed by Bailey's four-step algorithm.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.layout import Array, DType, Layout, Shape, ceil_div
from ....core.recipe import Table, struct_of
from ..axis import sources
from ..elements import INT32, INT64

#: The most axes that a transform has.
RANK = 3
#: A contiguous axis of the batch that is this long is transformed too, so that memory is read along it.
_LONG_ROW = 16
#: Above this, a window is better folded than given a second axis.
_LONGEST_COLUMN = 512


class Span(NamedTuple):
    """One axis. output[i] is the sum of weights[k] * input[i - before + k]."""

    length: int = 1
    outputs: int = 1
    window: int = 1
    before: int = 0
    mode: str = "constant"
    input_stride: int = 0
    output_stride: int = 0
    weight_stride: int = 0
    #: Which of the problem's axes it is.
    axis: int | None = None

    @property
    def extended(self) -> int:
        return self.outputs + self.window - 1

    @property
    def is_filtered(self) -> bool:
        return self.window > 1 or self.before != 0 or self.outputs != self.length


class Tiling(NamedTuple):
    """The lengths of the transform."""

    depth: int
    height: int
    width: int


class Geometry(NamedTuple):
    #: z, y and x. Those in front may be empty `Span`s.
    spans: tuple[Span, ...]
    #: Along an axis with a `weight_stride`, each item has its own weights.
    batch: tuple[Span, ...]
    given: DType
    result: DType
    #: For complex arrays, the steps from a real part to the imaginary one: in the input, the output and the weights.
    parts: Shape | None = None

    @classmethod
    def of(
        cls, spans: Sequence[Span], given: Layout, result: Layout, parts: Shape | None = None
    ) -> "Geometry | None":
        """None if more than `RANK` axes are filtered."""
        spans = sorted(spans, key=lambda span: (span.outputs > 1, -abs(span.output_stride)))
        filtered = [span for span in spans if span.is_filtered]
        inner = spans[-1]
        can_grow = len(filtered) < RANK and all(span.window <= _LONGEST_COLUMN for span in filtered)
        if inner not in filtered and not inner.weight_stride and can_grow and inner.length >= _LONG_ROW:
            filtered.append(inner)
        if len(filtered) > RANK:
            return None
        batch = tuple(span for span in spans if span not in filtered and span.outputs > 1)
        return cls((*[Span()] * (RANK - len(filtered)), *filtered), batch, given.dtype, result.dtype, parts)

    @property
    def rank(self) -> int:
        return max(1, sum(span.axis is not None for span in self.spans))

    @property
    def items(self) -> int:
        return math.prod(span.outputs for span in self.batch)

    @property
    def weight_sets(self) -> int:
        return math.prod(span.outputs for span in self.batch if span.weight_stride)

    @property
    def index_type(self) -> DType:
        """int32 if that holds every offset, also of a position that overhangs the array."""
        farthest = sum(
            (span.length + span.extended + 2**13 * (span in self.spans))
            * max(abs(span.input_stride), abs(span.output_stride), abs(span.weight_stride))
            for span in (*self.spans, *self.batch)
        )
        points = self.items * math.prod(span.extended for span in self.spans)
        return INT32 if max(farthest, points) < 2**31 - 2**27 else INT64

    def steps(self, tiling: Tiling) -> Shape:
        """The outputs of a tile along each axis. The tiles are as equal as they can be."""
        lengths = (1, 1, math.prod(tiling)) if self.rank == 1 else tiling
        return tuple(
            ceil_div(span.outputs, ceil_div(span.outputs, length - span.window + 1))
            for span, length in zip(self.spans, lengths, strict=True)
        )

    def offsets(self, strides: Sequence[int]) -> Array:
        """For each item, its offset under these strides of the batch's axes."""
        total = np.zeros(1, np.int64)
        for span, stride in zip(self.batch, strides, strict=True):
            total = np.add.outer(total, np.arange(span.outputs) * stride).ravel()
        return total

    def pairs(self, tiling: Tiling) -> Array:
        """tiles.cl's `Tile`s, in the shape (pairs, 2, fields). A pair's second tile may be empty."""
        outputs, window = np.array([(span.outputs, span.window) for span in self.spans]).T
        steps = np.array(self.steps(tiling))
        origins = np.indices(-(-outputs // steps)).reshape(RANK, -1).T * steps
        counts = np.minimum(steps, outputs - origins)
        places = np.hstack([origins, counts + window - 1, counts])
        if self.parts:
            places = places.repeat(2, axis=0)
        elif len(places) % 2:
            places = np.vstack([places, np.zeros_like(places[:1])])
        records = np.empty((self.items, len(places), 4 + 3 * RANK), self.index_type)
        records[..., 4:] = places
        records[..., 0] = self.offsets([span.input_stride for span in self.batch])[:, None]
        records[..., 1] = self.offsets([span.output_stride for span in self.batch])[:, None]
        records[..., 2] = np.arange(self.items)[:, None]
        records[..., 3] = self._weight_offsets()[1][:, None]
        if self.parts:
            records[:, 1::2, :2] += self.parts[:2]
        return records.reshape(-1, 2, records.shape[-1])

    def weight_tiles(self) -> Array:
        """A `Tile` for each set of weights."""
        offsets = self._weight_offsets()[0]
        records = np.zeros((len(offsets), 4 + 3 * RANK), self.index_type)
        records[:, 0], records[:, 3] = offsets, np.arange(len(offsets))
        records[:, 4 + RANK : 4 + 2 * RANK] = [span.window for span in self.spans]
        return records

    def _weight_offsets(self) -> tuple[Array, Array]:
        """The offset of each set of weights, and the set of each item."""
        return np.unique(self.offsets([span.weight_stride for span in self.batch]), return_inverse=True)

    def arguments(self, tiling: Tiling) -> tuple["np.generic[Any]", Table]:
        """tiles.cl's `Geometry` and `borders`."""
        fields: list[int] = []
        borders = np.empty(0, np.int64)
        for span in self.spans:
            fields += span.length, span.window, span.before, span.input_stride, span.output_stride
            fields += span.weight_stride, -1 if span.mode == "constant" else len(borders)
            if span.mode != "constant":
                outer = np.r_[-span.before : 0, span.length : span.extended - span.before]
                borders = np.r_[borders, sources(outer, span.length, span.mode)]
        fields += *tiling, self.rank == 1, self.parts[2] if self.parts else 0
        index = self.index_type
        return struct_of(*np.array(fields, index)), Table(borders.astype(index).tobytes())
