"""Writes one stage of a reduction as OpenCL C: `Totals` and the functions that `stages.cl` describes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...core import source
from ...core.access import WIDTHS
from ...core.element_types import suffix
from ...core.layout import DType
from . import types
from .formula import MOMENTS, Formula, Total, call
from .functions import REDUCTIONS, neutral

_BITS = {4: "uint", 8: "ulong"}


class _Accumulator:
    """The accumulator of a plain reduction, which is one vector. Its methods give OpenCL C expressions."""

    vectors = 1

    def __init__(self, formula: Formula, step: int, is_cpu: bool) -> None:
        self._is_cpu = is_cpu
        action, self.dtype, arguments = formula.steps[step]
        assert isinstance(action, Total)
        self.kind, self.name, self.terms = action.kind, f"t{step}", [f"v{index}" for index in arguments]
        self._neutral = f"a.{formula.number_name(step)}"

    def type(self, width: int) -> str:
        return types.vector(self.dtype, width)

    def kept_width(self, width: int, folds_early: bool) -> int:
        """The lanes that it keeps apart while terms of `width` lanes are added."""
        return width

    def nothing(self, width: int) -> str:
        return f"({self.type(width)}){self._neutral}"

    def term(self, width: int, is_counted: str | None) -> str:
        """`is_counted` is a mask of the lanes that take part, unless all do."""
        return f"{is_counted} ? {self.terms[0]} : {self.nothing(width)}" if is_counted else self.terms[0]

    def merged(self, x: str, y: str, width: int) -> str:
        return call(REDUCTIONS[self.kind], [x, y], self.dtype, self.dtype, width)

    def added(self, x: str, y: str, width: int, kept_width: int) -> str:
        return self.merged(x, y, width)

    def folding(self, width: int, final_width: int) -> Iterator[str]:
        """Statements that reduce the lanes of `given` horizontally, down to `final_width`, into `totals`."""
        name = f"given.{self.name}"
        while width > final_width:
            width //= 2
            value, name = self.merged(f"{name}.lo", f"{name}.hi", width), f"{self.name}_in_{width}"
            yield f"const {self.type(width)} {name} = {value};"
        yield f"totals.{self.name} = {name};"

    def members(self, width: int) -> dict[str, int]:
        """The lanes of each of its vectors, by its name as a member of a struct."""
        return {self.name: width}

    def scalars(self, width: int) -> list[str]:
        return [lane for name, lanes in self.members(width).items() for lane in _lanes(name, lanes)]


class _Moments(_Accumulator):
    """The `Moments` of `moments.cl`, which serve all of `MOMENTS` that have the same terms."""

    vectors = len(MOMENTS)

    def type(self, width: int) -> str:
        return f"Moments_{super().type(width)}"

    def kept_width(self, width: int, folds_early: bool) -> int:
        return 1 if folds_early and len(self.terms) == 1 else width

    def nothing(self, width: int) -> str:
        return self._fields(["0"] * self.vectors, width)

    def term(self, width: int, is_counted: str | None) -> str:
        count, mean, mean_low, squares = ["1", *self.terms, "0", "0"] if len(self.terms) == 1 else self.terms
        vector = super().type(width)

        def if_counted(value: str) -> str:
            return f"{is_counted} ? ({vector}){value} : ({vector})0" if is_counted and value != "0" else value

        return self._fields([if_counted(count), mean, mean_low, if_counted(squares)], width)

    def merged(self, x: str, y: str, width: int) -> str:
        return self._call("merge", width, x, y)

    def added(self, x: str, y: str, width: int, kept_width: int) -> str:
        if kept_width < width:
            return self._call("add_lanes", width, x, f"{y}.mean", "n")
        return self._call("add", width, x, y, "n") if len(self.terms) == 1 else self.merged(x, y, width)

    def folding(self, width: int, final_width: int) -> Iterator[str]:
        action = "fold" if width > final_width else "normalise"
        yield f"totals.{self.name} = {self._call(action, width, f'given.{self.name}')};"

    def members(self, width: int) -> dict[str, int]:
        fields = zip(MOMENTS, self._widths(width), strict=True)
        return {f"{self.name}.{field}": lanes for field, lanes in fields}

    def _widths(self, width: int) -> tuple[int, ...]:
        return width if self._is_cpu else 1, width, width, width

    def _fields(self, values: Iterable[str], width: int) -> str:
        fields = zip(values, self._widths(width), strict=True)
        return (
            "{" + ", ".join(f"({types.vector(self.dtype, lanes)})({value})" for value, lanes in fields) + "}"
        )

    def _call(self, action: str, width: int, *arguments: str) -> str:
        return f"{action}_moments_{super().type(width)}({', '.join(arguments)})"


def _lanes(name: str, width: int) -> list[str]:
    return [f"{name}.s{lane:x}" for lane in range(width)] if width > 1 else [name]


def accumulators(formula: Formula, is_cpu: bool = False) -> list[_Accumulator]:
    steps = dict.fromkeys(map(formula.accumulator_of, formula.totals))
    return [(_Moments if formula.is_moment(step) else _Accumulator)(formula, step, is_cpu) for step in steps]


def neutrals(formula: Formula) -> dict[str, "np.generic[Any]"]:
    """The numbers from which the plain reductions start."""
    return {
        formula.number_name(step): types.computed(dtype).type(neutral(action.kind, dtype))
        for step, (action, dtype, _) in enumerate(formula.steps)
        if isinstance(action, Total) and action.kind in REDUCTIONS
    }


def moments_source(stages: Iterable[Formula], width: int, block: int) -> str:
    """`moments.cl` for each type that the stages need. A kernel adds at most `block` terms before it merges."""
    dtypes: set[DType] = {a.dtype for stage in stages for a in accumulators(stage) if isinstance(a, _Moments)}
    text = ""
    for scalar in sorted({types.vector(dtype, 1) for dtype in dtypes}):
        ending = "f" * (scalar == "float")
        shares = ", ".join(f"{{{1 / (n + 1)!r}{ending}, {n / (n + 1)!r}{ending}}}" for n in range(block))
        text += f"constant {scalar} shares_{scalar}[][2] = {{{shares}}};\n"
        text += f"inline {scalar} lane_sum_{scalar}({scalar} v) {{ return v; }}\n"
        for lanes in (n for n in WIDTHS if n <= width):
            body = f"return lane_sum_{scalar}{suffix(lanes // 2)}(v.lo + v.hi);"
            text += f"inline {scalar} lane_sum_{scalar}{lanes}({scalar}{lanes} v) {{ {body} }}\n"
        for lanes in sorted({1, width}):
            vector = scalar + suffix(lanes)
            macros = {
                "OF_T(name)": f"name##_{vector}", "OF_S(name)": f"name##_{scalar}",
                "LANE_SUM": f"lane_sum_{vector}", "LAST_LANE(v)": f"(v).s{lanes - 1:x}",
            }  # fmt: skip
            text += source.defines(T=vector, S=scalar, LANES=lanes, **macros)
            text += source.include(__file__, "moments.cl")
    return text


def stage_source(
    formula: Formula, width: int, along_rows: bool, is_cpu: bool, forwarded: Collection[str] | None
) -> str:
    """Unless `forwarded` is None, `evaluate` and `finish` also take the `Forwarded` of short_rows_gpu.cl."""
    last, forwarded = ", Forwarded *last" * (forwarded is not None), forwarded or ()
    kept, final_width = accumulators(formula, is_cpu), 1 if along_rows else width
    # Along rows, a CPU's last vector overlaps the one before. A GPU's is whole, and registers are scarce there.
    skips_lanes, folds_early = along_rows and is_cpu, along_rows and not is_cpu
    widths = {a: a.kept_width(width, folds_early) for a in kept}
    lanes = f"(int{suffix(width)})({', '.join(map(str, range(width)))})"
    terms = [
        a.term(width, f"convert_{types.mask(a.dtype, width)}({lanes}) >= skipped" if skips_lanes else None)
        for a in kept
    ]
    evaluating = formula.statements(formula.stores, width, also=formula.terms, forwarded=forwarded)
    folding = "".join(f"    {line}\n" for a in kept for line in a.folding(widths[a], final_width))
    finishing = formula.statements(formula.final_stores, final_width, "1" * along_rows, forwarded=forwarded)
    pairs = [(a, f"x.{a.name}", f"y.{a.name}") for a in kept]
    return f"""
typedef {_structure(widths)} Totals;
typedef {_structure(dict.fromkeys(kept, width))} Term;
typedef {_structure(dict.fromkeys(kept, final_width))} Folded;
inline Totals nothing(const Arrays a) {{ {_returning(a.nothing(widths[a]) for a in kept)} }}
inline Term evaluate(const Arrays a, const offset_t *at, int skipped{last}) {{
{evaluating}    {_returning(terms, "Term")}
}}
inline Totals added(Totals x, Term y, int n) {{ {_returning(a.added(x, y, width, widths[a]) for a, x, y in pairs)} }}
inline Totals merged(Totals x, Totals y) {{ {_returning(a.merged(x, y, widths[a]) for a, x, y in pairs)} }}
inline Folded folded(const Totals given) {{
    Folded totals;
{folding or "    totals.unused = 0;"}    return totals;
}}
inline Folded merged_folded(Folded x, Folded y) {{
    {_returning((a.merged(x, y, final_width) for a, x, y in pairs), "Folded")}
}}
inline void finish(const Arrays a, const offset_t *at, const Folded totals{last}) {{
{finishing}}}
{"" if is_cpu else _exchange_source(kept, final_width) + _lane_source(formula, kept, final_width)}"""


def _lane_source(formula: Formula, kept: list[_Accumulator], width: int) -> str:
    """`finish_lane`, which picks its lane's words from those of `put_totals`."""
    getting, word = "", 0
    for a in kept:
        own, scalar = _BITS[types.computed(a.dtype).itemsize], types.vector(a.dtype, 1)
        for name, lanes in a.members(width).items():
            place = f"slot[({word} + {'lane' if lanes > 1 else 0}) * THREADS]"
            getting += f"    totals.{name} = as_{scalar}(({own}){place});\n"
            word += lanes
    return f"""#if MERGES_SPLITS && !ALONG_ROWS
inline void finish_lane(const Arrays a, const offset_t *at, const local Word *slot, uint lane) {{
    {_structure(dict.fromkeys(kept, 1))} totals;
{getting}{formula.statements(formula.final_stores, 1, "1")}}}
#endif
"""


def _exchange_source(kept: list[_Accumulator], width: int) -> str:
    """Moves totals between work-items. In local memory neighbours get neighbouring words, so no banks conflict."""
    scalars = [(name, types.computed(a.dtype)) for a in kept for name in a.scalars(width)]
    word = _BITS[max((dtype.itemsize for _, dtype in scalars), default=4)]
    putting = getting = shuffling = ""
    for index, (name, dtype) in enumerate(scalars):
        own, place = _BITS[dtype.itemsize], f"slot[{index} * THREADS]"
        putting += f"    {place} = as_{own}(totals.{name});\n"
        getting += f"    totals.{name} = as_{types.vector(dtype, 1)}(({own}){place});\n"
        shuffled = f"shuffle_xor{'_64' * (own == 'ulong')}(as_{own}(totals.{name}), mask)"
        shuffling += f"    totals.{name} = as_{types.vector(dtype, 1)}({shuffled});\n"
    getting = f"    Folded totals;\n{getting or '    totals.unused = 0;'}    return totals;\n"
    return f"""typedef {word} Word;
enum {{ TOTAL_WORDS = {max(len(scalars), 1)} }};
inline void put_totals(local Word *slot, const Folded totals) {{
{putting}}}
inline Folded get_totals(const local Word *slot) {{
{getting}}}
#if MERGES_SPLITS
inline void put_partial(global Word *slot, const Folded totals) {{
{putting}}}
inline Folded get_partial(const global Word *slot) {{
{getting}}}
#endif
#if SHUFFLED_LANES > 1
inline Folded shuffled(Folded totals, uint mask) {{
{shuffling}    return totals;
}}
#endif
"""


def _structure(widths: Mapping[_Accumulator, int]) -> str:
    fields = " ".join(f"{a.type(width)} {a.name};" for a, width in widths.items())
    return f"struct {{ {fields or 'int unused;'} }}"


def _returning(values: Iterable[str], name: str = "Totals") -> str:
    return f"const {name} t = {{{', '.join(values) or 0}}}; return t;"
