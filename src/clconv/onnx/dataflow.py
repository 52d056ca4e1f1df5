"""What depends on what in a model: the order of its nodes, and the values that the host must know."""

import math
from graphlib import CycleError, TopologicalSorter

from ..core.element_types import is_float
from .files import ModelError
from .model import Body, Input, Node
from .operators import OPERATORS
from .operators.shapes import SHAPE_READERS

#: The most elements of an input whose values decide shapes.
LARGEST_SETTING = 1024


def in_running_order(nodes: list[Node], outputs: tuple[str, ...]) -> list[Node]:
    """The nodes that the outputs need. They keep the file's order where it is sound, as it spares memory."""
    makers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in makers:
                raise ModelError(f"{name!r} is made by both {makers[name]} and {node}")
            makers[name] = node
    sources: dict[Node, list[Node]] = {}
    waiting = [makers[name] for name in outputs if name in makers]
    while waiting:
        if (node := waiting.pop()) not in sources:
            sources[node] = [makers[name] for name in node.reads() if name in makers]
            waiting += sources[node]
    places = {node: place for place, node in enumerate(nodes) if node in sources}
    if all(places[source] < place for node, place in places.items() for source in sources[node]):
        return list(places)
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ModelError(f"{error.args[1][0]} depends on itself") from None


def host_needs(body: Body, needs: dict[str, set[tuple[str, str]]]) -> dict[str, set[tuple[str, str]]]:
    """Adds the values that must be known before the run, each with the refusals that follow if it is not."""
    for node in reversed(body.nodes):
        inherited = set().union(*(needs.get(name, ()) for name in node.outputs))
        for branch in node.branches:
            for inner, outer in zip(branch.outputs, node.outputs, strict=False):
                if outer in needs:
                    needs.setdefault(inner, set()).update(needs[outer])
            host_needs(branch, needs)
        if inherited:
            for name in node.inputs[: SHAPE_READERS.get(node.operator)]:
                needs.setdefault(name, set()).update(inherited)
        operator = OPERATORS.get(node.operator)
        slots = {place: operator.inputs[place] for place in operator.known} if operator else {}
        for place, slot in ({0: "condition"} if node.branches else slots).items():
            if place < len(node.inputs):
                refusal = node.operator, f"its {slot} input depends on the data"
                needs.setdefault(node.inputs[place], set()).add(refusal)
    return needs


def can_be_setting(given: Input) -> bool:
    """Whether this input may decide shapes: sizes, axes, scales and small tables of indices may, but not images."""
    shape = given.described.shape
    fixed = [length for length in shape if isinstance(length, int)]
    is_table = not is_float(given.dtype) and len(fixed) == len(shape)
    return (len(shape) <= 1 or is_table) and math.prod(fixed) <= LARGEST_SETTING
