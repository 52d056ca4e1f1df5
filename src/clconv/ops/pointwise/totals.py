"""Writes one stage of a reduction as OpenCL C: `Totals` and the functions that `stages.cl` describes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core.layout import DType
from . import types
from .formula import Formula, Total, call
from .functions import REDUCTIONS, neutral


class _Total(NamedTuple):
    step: int
    kind: str
    dtype: DType
    #: The step that gives its terms.
    term: int


def _totals(formula: Formula) -> Iterator[_Total]:
    for index, (action, dtype, arguments) in enumerate(formula.steps):
        if isinstance(action, Total):
            yield _Total(index, action.kind, dtype, arguments[0])


def neutrals(formula: Formula) -> dict[str, "np.generic[Any]"]:
    """The numbers from which the totals start."""
    return {
        formula.number_name(step): types.computed(dtype).type(neutral(kind, dtype))
        for step, kind, dtype, _ in _totals(formula)
    }


def stage_source(formula: Formula, width: int, along_rows: bool, skips_lanes: bool) -> str:
    totals = list(_totals(formula))
    empty = [f"({types.vector(t.dtype, width)})a.{formula.number_name(t.step)}" for t in totals]
    merged = [
        call(REDUCTIONS[t.kind], [f"x.v{t.step}", f"y.v{t.step}"], t.dtype, t.dtype, width) for t in totals
    ]
    terms = [f"v{total.term}" for total in totals]
    if skips_lanes:
        lanes = f"(int{types.suffix(width)})({', '.join(map(str, range(width)))})"
        terms = [
            f"convert_{types.mask(total.dtype, width)}({lanes}) >= skipped ? {term} : {nothing}"
            for total, term, nothing in zip(totals, terms, empty, strict=True)
        ]
    evaluating = formula.statements(formula.stores, width, also=(total.term for total in totals))
    final_width = 1 if along_rows else width
    folding = "".join(line for total in totals for line in _folding(total, width, final_width))
    finishing = formula.statements(formula.final_stores, final_width, "1" * along_rows)
    return f"""
typedef {_structure(totals, width)} Totals;
inline Totals nothing(const Arrays a) {{ {_returning(empty)} }}
inline Totals merged(Totals x, Totals y) {{ {_returning(merged)} }}
inline Totals evaluate(const Arrays a, const offset_t *at, int skipped) {{
{evaluating}    {_returning(terms)}
}}
inline void finish(const Arrays a, const offset_t *at, const Totals given) {{
    {_structure(totals, final_width)} totals;
{folding}{finishing}}}
"""


def _structure(totals: list[_Total], width: int) -> str:
    fields = " ".join(f"{types.vector(total.dtype, width)} v{total.step};" for total in totals)
    return f"struct {{ {fields or 'int unused;'} }}"


def _returning(values: list[str]) -> str:
    return f"const Totals t = {{{', '.join(values) or 0}}}; return t;"


def _folding(total: _Total, width: int, final_width: int) -> Iterator[str]:
    name = f"given.v{total.step}"
    while width > final_width:
        width //= 2
        value = call(REDUCTIONS[total.kind], [f"{name}.lo", f"{name}.hi"], total.dtype, total.dtype, width)
        name = f"folded{width}_of_{total.step}"
        yield f"    const {types.vector(total.dtype, width)} {name} = {value};\n"
    yield f"    totals.v{total.step} = {name};\n"
