"""Passes over a plane problem, with the macros and the arguments that plane.cl expects for each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import DType, Layout
from ....core.recipe import Argument, Operand, Scratch, Table, ints, longs, struct_of
from .. import elements
from ..axis import IDENTITY, AxisFilter, border_sources
from .problem import PlaneProblem

LAUNCH_SECONDS = 5e-6
_INPUT, _OUTPUT = Operand("input"), Operand("output")


@dataclass(frozen=True)
class Pass:
    """One trip through the image: what it reads, which axes it filters, and what it writes."""

    problem: PlaneProblem
    acc_type: DType
    y: AxisFilter
    x: AxisFilter
    fill: float
    #: Whether boxes are added up with taps of one, and divided at the end.
    divides_last: bool
    input: Layout
    output: Layout
    reads: Argument = _INPUT
    writes: Argument = _OUTPUT
    #: Whether the kernel never multiplies by a tap.
    only_adds: bool = False

    @classmethod
    def weighted(cls, problem: PlaneProblem, *, folds: bool = True) -> "Pass":
        """The whole problem, for a kernel that multiplies by taps. `folds` allows `AxisFilter.folded`."""
        whole = (
            replace(cls.boxed(problem, problem.acc_type), only_adds=False)
            if problem.exact or (problem.plain_sums and problem.is_box)
            else cls._plain(problem)
        )
        _, height, width, _ = problem.input.shape
        if not folds or problem.plain_sums:
            return whole
        return replace(whole, y=whole.y.folded(height), x=whole.x.folded(width))

    @classmethod
    def boxed(cls, problem: PlaneProblem, acc_type: DType) -> "Pass":
        """The whole problem, for a kernel that only adds."""
        y, x = problem.y.unscaled(), problem.x.unscaled()
        return replace(cls._plain(problem), acc_type=acc_type, y=y, x=x, divides_last=True, only_adds=True)

    @classmethod
    def _plain(cls, p: PlaneProblem) -> "Pass":
        return cls(p, p.acc_type, p.y, p.x, p.fill, divides_last=False, input=p.input, output=p.output)

    def by_axis(self) -> "tuple[Pass, ...]":
        """Splits it into a vertical pass into scratch memory and a horizontal one, unless it filters only one axis."""
        if self.y.is_identity or self.x.is_identity:
            return (self,)
        between = Layout.dense(self.input.shape, self.acc_type)
        scratch = Scratch("between", between.nbytes, like_operand=True)
        fill = self.fill * float(self.y.taps.sum())
        return (
            replace(self, x=IDENTITY, output=between, writes=scratch),
            replace(self, y=IDENTITY, input=between, reads=scratch, fill=fill),
        )

    @property
    def is_final(self) -> bool:
        return isinstance(self.writes, Operand)

    @property
    def index(self) -> DType:
        return elements.index_type(self.input, self.output)

    def memory_seconds(self, device: Capabilities) -> float:
        return (self.input.nbytes + self.output.nbytes) / device.memory_rate

    def taps(self, axis: AxisFilter) -> Table:
        return Table(axis.taps.astype(self.acc_type).tobytes())

    def source(self, file: str, device: Capabilities, *, width: int = 1, front: str = "") -> str:
        """The kernel in `file`, behind the macros that it and plane.cl expect."""
        in_range = self.is_final and self.problem.stays_in_range
        types = self.input.dtype, self.output.dtype, self.acc_type, self.index
        is_exact = self.is_final and self.problem.exact
        plain_sums = self.is_final and self.problem.plain_sums
        constants = source.defines(
            PLAIN_SUMS=plain_sums,
            IS_EXACT=is_exact,
            DIVIDES=self.is_final and self.divides_last,
            # Whether sum * (1 / count) rounds to the right mean. The mean of an odd count lies at least 1 / (2 *
            # count) from a tie, and for small sums the product's error is less than that.
            PRODUCT_IS_MEAN=self.acc_type.kind == "f" and not (is_exact and self.problem.largest_sum > 2**22),
            mean="plain_mean"
            if not is_exact
            else "exact_mean"
            if self.acc_type.kind == "f"
            else "whole_mean",
            ROUND="rint" if self.acc_type.kind == "f" else "",
        )
        division = elements.division_source(self.acc_type, device, width) if plain_sums else ""
        texts = division + source.include(__file__, file)
        return elements.element_source(*types, width, in_range=in_range) + constants + front + texts

    def arguments(self) -> tuple[Argument, ...]:
        """What PLANE_PARAMETERS receives."""
        planes, height, width, channels = self.input.shape
        boxes = (self.problem.y, self.problem.x) if self.divides_last else ()
        count = math.prod(one.size for one in boxes if not one.is_sum)
        with np.errstate(over="ignore"):
            scalars = np.array([self.fill, count, 1 / count]).astype(self.acc_type)
        y_numbers, y_tables = self._axis_arguments(self.y, self.problem.y, height)
        x_numbers, x_tables = self._axis_arguments(self.x, self.problem.x, width)
        numbers = struct_of(
            *longs(planes, *self.input.strides[:2], *self.output.strides[:2], height, width),
            *scalars,
            *ints(channels, *y_numbers, *x_numbers),
        )
        return self.reads, self.writes, numbers, *y_tables, *x_tables

    def _axis_arguments(
        self, applied: AxisFilter, whole: AxisFilter, length: int
    ) -> tuple[tuple[int, ...], tuple[Table, Table]]:
        """An axis's fields of PlaneNumbers, and its AXIS_PARAMETERS."""
        if not self.is_final or (whole.is_sum and whole.margins == (0, 0)):
            margins, divisors = (0, 0), np.ones(1)
        elif self.divides_last:
            margins, divisors = whole.margins, whole.unscaled().kept(length)
        elif whole.margins == (0, 0):
            margins, divisors = (0, 0), np.ones(1)
        else:
            margins, divisors = whole.margins, whole.kept(length) / whole.taps.sum()
        border = border_sources(length, applied.before, applied.after, applied.mode)
        return (applied.size, applied.before, *margins), (
            Table(border.astype(self.index).tobytes()),
            Table(divisors.astype(self.acc_type).tobytes()),
        )


def float_refusal(problem: PlaneProblem) -> str | None:
    """Why kernels that accumulate in floats cannot take the problem, or None."""
    if problem.float_is_exact:
        return None
    area = math.prod((problem.y.size, problem.x.size))
    return f"cannot add up {area} values of {problem.input.dtype} exactly"
