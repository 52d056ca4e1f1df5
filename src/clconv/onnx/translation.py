"""Adds a model's nodes to a graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.errors import Error, OutOfMemoryError, UnsupportedError
from ..core.layout import Array
from ..graph.builder import Graph
from ..graph.ir import Value
from .files import ModelError
from .model import Body, Node
from .operators import OPERATORS

#: What Python and NumPy raise when an operator meets a wrong rank, a zero or a list of the wrong length.
_MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


def translate(
    g: Graph, body: Body, opset: int, given: Mapping[str, Any], key_of: Callable[[Node], Value]
) -> dict[str, Any]:
    """Every value by name. `given` holds the inputs, or for a branch the values around it."""
    values: dict[str, Any] = {**body.constants, **given}
    for node in body.nodes:
        g.label = node.label
        operands = [_operand(g, values, name) for name in node.inputs]
        try:
            if node.branches:
                branch = node.branches[bool(_known(operands[0], "condition").item())]
                inner = translate(g, branch, opset, values | branch.constants, key_of)
                results = [_operand(g, inner, name) for name in branch.outputs]
            else:
                with np.errstate(all="ignore"):
                    results = _build(g, node, opset, operands, key_of)
            values.update(zip(node.outputs, results[: len(node.outputs)], strict=True))
        except (Error, MemoryError, *_MISFITS) as error:
            raise _blamed(node, operands, error) from error
    return values


def _operand(g: Graph, values: dict[str, Any], name: str) -> Any:
    """A value, a sequence of them, or None."""
    if name and isinstance(values[name], np.ndarray):
        values[name] = g.constant(values[name])
    return values[name] if name else None


def _build(
    g: Graph, node: Node, opset: int, operands: list[Any], key_of: Callable[[Node], Value]
) -> list[Any]:
    operator, keywords = OPERATORS[node.operator], dict(node.attributes)
    arguments = [
        _known(x, operator.inputs[place]) if place in operator.known and x is not None else x
        for place, x in enumerate(operands)
    ]
    for place, name in enumerate(operator.inputs):
        if name in keywords:
            array = np.asarray(keywords[name])
            keywords[name] = array if place in operator.known else g.constant(array)
    for name, number in (("opset", opset), ("outputs", len(node.outputs))):
        if name in operator.keywords:
            keywords.setdefault(name, number)  # QLinearSoftmax has an attribute named opset
    if "key" in operator.keywords:
        keywords["key"] = key_of(node)
    results = operator.build(g, *arguments, **keywords)
    return results if isinstance(results, list) else [results]


def _known(value: Value, name: str) -> Array:
    if value.array is None:
        raise UnsupportedError(f"its {name} input must be known before the run, but comes from the device")
    return value.array


def _blamed(node: Node, operands: list[Any], error: BaseException) -> Error:
    shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands if isinstance(x, Value))
    message = f"{node} cannot take {shapes or 'its inputs'}: {error}"
    if isinstance(error, MemoryError):
        return OutOfMemoryError(message)
    return UnsupportedError(message) if isinstance(error, NotImplementedError) else ModelError(message)
