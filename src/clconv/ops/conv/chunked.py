"""Operands in the aligned chunks of 16 bytes that matrix units fetch: as they are, or else as copies."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ...core import source
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Layout, ceil_div, channels_last, round_up
from ...core.recipe import Argument, Launch, Operand, Scratch, ints, longs
from ...core.window import Window, in_three_axes
from .params import Input
from .problem import ConvProblem

_CHUNK_BYTES = 16
_THREADS = 256


@dataclass(frozen=True)
class Chunked:
    original: ConvProblem
    #: Whether `output` is read too, as it is for a weight gradient.
    chunks_output: bool = True
    may_fold: bool = True

    @property
    def _chunk(self) -> int:
        """The elements in a chunk."""
        return _CHUNK_BYTES // self.original.dtype.itemsize

    @property
    def folds(self) -> bool:
        """Whether the taps along a line are folded into the channels (a 1-D im2col), as suits a first layer."""
        channels, taps = self.original.in_channels, self.original.taps[-1]
        return (
            self.may_fold
            and channels < self._chunk
            and round_up(channels * taps, self._chunk) < self._chunk * taps
        )

    @cached_property
    def conv(self) -> ConvProblem:
        """The problem over the chunked operands."""
        conv, windows = self.original, self.original.windows
        if self.folds:
            x = self._copy(conv.input, conv.taps[-1] * conv.in_channels, conv.out_size[-1])
            windows = *windows[:-1], Window()
        else:
            x = self._chunked(conv.input, conv.in_channels)
        y = self._chunked(conv.output, conv.out_channels) if self.chunks_output else conv.output
        taps = (window.size for window in windows)
        weight = Layout.dense((y.shape[1], x.shape[1] // conv.groups, *taps), conv.dtype)
        return replace(conv, input=x, output=y, weight=weight, windows=windows)

    @cached_property
    def copies(self) -> dict[str, Scratch]:
        """The reordered copies, by the name of the operand that each replaces."""
        before, after = self.original.operands(), self.conv.operands()
        changed = (name for name in ("input", "output") if after[name] is not before[name])
        return {name: Scratch(f"reordered {name}", after[name].nbytes, like_operand=True) for name in changed}

    @property
    def copied_bytes(self) -> int:
        return sum(self.conv.operands()[name].nbytes for name in self.copies)

    @property
    def input(self) -> Input:
        return Input(self.copies.get("input", Operand("input")), self.conv.input)

    @property
    def launches(self) -> tuple[Launch, ...]:
        """Those that make the copies."""
        return tuple(map(self._launch, self.copies))

    def _launch(self, name: str) -> Launch:
        conv, before, after = self.original, self.original.operands()[name], self.conv.operands()[name]
        line = conv.taps[-1], conv.stride[-1], conv.dilation[-1], conv.padding[-1][0]
        taps, stride, dilation, pad_left = line if self.folds and name == "input" else (1, 1, 1, 0)
        pixels, chunks = after.size // after.shape[1], after.shape[1] // self._chunk
        span = min(chunks, 8 if before.is_contiguous_along(1) or taps > 1 else 2)
        text = source.defines(
            TAPS=taps, STRIDE=stride, DILATION=dilation, CHANNELS=before.shape[1] // conv.groups, GROUPS=conv.groups,
            SPAN=span, PIXELS=_THREADS // span, pixel_t="uint" if pixels < 2**31 else "ulong",
            offset_t="int" if max(map(abs, before.extent)) < 2**30 else "long",
            IS_VOLUME=conv.rank == 3, bits_t=ELEMENT_TYPES[conv.dtype].bits_name,
        ) + source.include(__file__, "chunked.cl")  # fmt: skip
        sizes = ints(conv.batch, *in_three_axes(before.shape[2:], 1), after.shape[-1], pad_left)
        groups = ceil_div(pixels, _THREADS // span) * ceil_div(chunks, span)
        strides = longs(*before.strides[:2], *in_three_axes(before.strides[2:], 0))
        arguments: tuple[Argument, ...] = Operand(name), *strides, self.copies[name], *sizes
        return Launch(text, "reorder", arguments, (groups,), (_THREADS // span * span,))

    def _chunked(self, layout: Layout, channels: int) -> Layout:
        is_chunked = channels % self._chunk == 0 and layout.vector_bytes(1) == _CHUNK_BYTES
        return layout if is_chunked else self._copy(layout, channels, layout.shape[-1])

    def _copy(self, layout: Layout, channels: int, width: int) -> Layout:
        shape = (
            layout.shape[0],
            round_up(channels, self._chunk) * self.original.groups,
            *layout.shape[2:-1],
            width,
        )
        return Layout.dense(shape, layout.dtype, channels_last(len(shape)))


@lru_cache(maxsize=64)
def chunked_input(problem: ConvProblem, *, may_fold: bool = False) -> Chunked:
    """For a forward convolution, which fetches only its input. Every candidate's estimate asks for it."""
    return Chunked(problem, chunks_output=False, may_fold=may_fold)
