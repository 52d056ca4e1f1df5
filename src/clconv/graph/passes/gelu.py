"""Recognises GELU where a model spells it out as 0.5 x (1 + erf(x / √2)), as ONNX's opsets before 20 must.

As one function it is several times cheaper than a library's erf. Exporters order the factors in different ways, so the
pass follows the arithmetic after each erf, and does not match a pattern.
"""

import math
from typing import NamedTuple

from ...core.element_types import finfo, is_float
from ...ops.pointwise.functions import FUNCTIONS
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply


class _Gate(NamedTuple):
    """The value a + b erf(x / √2), times x if `is_applied`."""

    x: Value
    a: float
    b: float
    is_applied: bool = False

    def times(self, factor: float) -> "_Gate":
        return self._replace(a=self.a * factor, b=self.b * factor)


def recognise_gelu(graph: Graph) -> None:
    """Replaces the last node of each GELU. The others are then dead, unless something else reads them."""
    multiples: dict[Value, tuple[Value, float]] = {}
    gates: dict[Value, _Gate] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Apply) or node.is_exact or not is_float(node.output.dtype):
            continue
        name, result = node.op.function.name, node.output
        variables = [value for value in node.inputs.values() if _number(value) is None]
        if not variables or any((x.shape, x.dtype) != (result.shape, result.dtype) for x in variables):
            continue
        first, number = variables[0], _constant_operand(node)
        if number is not None and name in ("mul", "div"):
            factor = number if name == "mul" else 1 / number
            multiples[result] = first, factor
            if first in gates:
                gates[result] = gates[first].times(factor)
        elif number is not None and name == "add" and first in gates and not gates[first].is_applied:
            gates[result] = gates[first]._replace(a=gates[first].a + number)
        elif name == "erf" and first in multiples:
            x, factor = multiples[first]
            if math.isclose(factor, math.sqrt(0.5), rel_tol=float(finfo(x.dtype).eps) / 2):
                gates[result] = _Gate(x, 0, 1)
        elif name == "mul" and len(variables) == 2:
            for one, other in variables, variables[::-1]:
                if (gate := gates.get(one)) and not gate.is_applied:
                    x, factor = (other, 1.0) if other is gate.x else multiples.get(other, (other, 1.0))
                    if x is gate.x:
                        gates[result] = gate.times(factor)._replace(is_applied=True)
        if (gate := gates.get(result)) and gate[1:] == (0.5, 0.5, True):
            node.op, node.inputs = Apply(FUNCTIONS["gelu"]), {"x0": gate.x}


def _number(value: Value) -> float | None:
    return float(value.constant.array.item()) if value.constant and value.size == 1 else None


def _constant_operand(node: Node) -> float | None:
    """The non-zero number that the node adds, multiplies by or divides by."""
    assert isinstance(node.op, Apply)
    operands = list(node.inputs.values())[node.op.function is FUNCTIONS["div"] :]
    return next((number for value in operands if (number := _number(value))), None)
