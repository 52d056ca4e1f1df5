"""Equivalent formulations of a weight gradient that suit a kernel better: operand swap and merged groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ....core import access, source
from ....core.element_types import c_name
from ....core.layout import Layout
from ....core.recipe import Argument, Launch, Operand, longs
from ....core.window import Window, in_three_axes
from ..composing import rewired
from ..forward.cpu.direct import flattened
from ..problem import ConvProblem
from .problem import WeightGradientProblem

#: Sums of more terms than this are split, which keeps their rounding error from growing with the batch.
LONGEST_PLAIN_SUM = 16384


@dataclass(frozen=True)
class Formulation:
    problem: WeightGradientProblem
    #: Operand swap: at stride 1 the input and the gradient may trade places, if the taps are flipped.
    swapped: bool = False
    #: This many narrow convolution groups are treated as one. The products between them are computed and dropped.
    merged_groups: int = 1
    #: Whether the kernel sees the pixels of a pointwise layer as one row, where the strides allow.
    is_flat: bool = False

    @cached_property
    def conv(self) -> ConvProblem:
        """The problem that the kernel sees. It correlates `input` with `output`, into the shape of `weight`."""
        conv = self.problem.forward
        channels = conv.out_channels, conv.in_channels
        if self.swapped:
            windows = tuple(map(_swapped, conv.windows))
            conv, channels = (
                replace(conv, input=conv.output, output=conv.input, windows=windows),
                channels[::-1],
            )
        weight = Layout.dense(
            (channels[0] * conv.groups, channels[1] * self.merged_groups, *conv.taps), conv.dtype
        )
        conv = replace(conv, weight=weight, groups=conv.groups // self.merged_groups)
        return flattened(conv) if self.is_flat else conv

    @property
    def source(self) -> str:
        """The macros that `result.cl` expects."""
        conv, output = self.conv, self.problem.output
        constants = source.defines(
            MERGED_GROUPS=self.merged_groups, OWN_IN_C=conv.in_channels // self.merged_groups,
            OWN_OUT_C=conv.out_channels // self.merged_groups,
            OWN_TAPS_W=conv.taps[-1], result_t=c_name(output.dtype),
            place_t="int" if max(map(abs, output.extent)) < 2**30 else "long",
        )  # fmt: skip
        return f"{constants}#define put_result(v, p) {access.store(output.dtype, 'v', 'p')}\n"

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The values for RESULT_PARAMETERS."""
        conv, (k, c, *along_taps) = self.problem.forward, self.problem.output.strides
        q, r, s = in_three_axes(along_taps, 0)
        if not self.swapped:
            return Operand("result"), *longs(conv.out_channels * k, k, c, q, r, s)
        last_tap = sum((taps - 1) * step for taps, step in zip(conv.taps, along_taps, strict=True))
        return Operand("result", last_tap), *longs(conv.out_channels * k, c, k, -q, -r, -s)

    def wired(self, launch: Launch) -> Launch:
        """The launch with its operands renamed, from those of `conv` and "result" to the problem's own."""
        x, y = ("gradient", "input") if self.swapped else ("input", "gradient")
        names = {"input": x, "output": y, "result": "output"}
        return rewired(launch, lambda a: replace(a, name=names[a.name]) if isinstance(a, Operand) else a)


def forms(problem: WeightGradientProblem, width: int) -> Iterator[Formulation]:
    """The formulations worth trying on a kernel whose tiles are at least `width` channels wide."""
    conv = problem.forward
    narrowest = max(conv.in_channels, conv.out_channels)
    merged_groups = max(n for n in range(1, max(width // narrowest, 1) + 1) if conv.groups % n == 0)
    yield Formulation(problem, False, merged_groups)
    stays_padded = all(max(window.padding) < window.span for window in conv.windows)
    # Swapped, a NaN at the input's edge would meet the gradient's padding, and so reach taps that it should not.
    may_swap = max(conv.stride) == 1 and stays_padded and not problem.is_exact
    if may_swap and conv.in_channels != conv.out_channels:
        yield Formulation(problem, True, merged_groups)


def _swapped(window: Window) -> Window:
    """The window that slides over the gradient in place of the input, at stride 1."""
    before, after = window.padding
    return window._replace(padding=(window.span - 1 - before, window.span - 1 - after))
