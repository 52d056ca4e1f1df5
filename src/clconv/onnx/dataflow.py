"""What depends on what in a model: the order of its nodes, and the values that the host must know."""

import math
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from ..core.element_types import is_float
from .files import ModelError
from .model import Body, Input, Node
from .operators import OPERATORS
from .operators.shapes import SEQUENCE_MAKERS, SHAPE_READERS

#: The most elements of an input that the host works with. A larger one goes to the device, whatever it decides.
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


def settings_of(body: Body, inputs: Mapping[str, Input]) -> frozenset[str]:
    """The small inputs from which the host can work out a shape or a branch, and so spare the model a cut."""
    large = {name for name, given in inputs.items() if not _can_be_setting(given) and not given.is_optional}
    data = dependents(body, large)
    needed = set[str]()
    for node in reversed(list(nodes_within(body))):
        if not needed.isdisjoint(node.outputs):
            needed.update(_sources(node))
        places = (
            OPERATORS[node.operator].known if node.operator in OPERATORS else [0] * (node.operator == "If")
        )
        needed.update(name for place, name in enumerate(node.inputs) if place in places and name not in data)
    return frozenset(inputs.keys() & needed)


def dependents(body: Body, names: set[str]) -> set[str]:
    """These values, what is computed from their contents, and all that loops make."""
    found = set(names)
    for node in nodes_within(body):
        if node.operator in ("Loop", "Scan") or not found.isdisjoint(_sources(node)):
            found.update(node.outputs)
    return found


def gives_sequence(body: Body, name: str) -> bool:
    """Whether the value is a sequence, by the node that makes it."""
    for node in reversed(body.nodes):
        if name not in node.outputs:
            continue
        place = node.outputs.index(name)
        if node.operator == "If":
            return any(gives_sequence(branch, branch.outputs[place]) for branch in node.branches)
        sources = {"Identity": node.inputs, "Loop": node.inputs[2:]}.get(node.operator, ())
        if place >= len(sources):
            return node.operator in SEQUENCE_MAKERS
        name = sources[place]
    return False


def nodes_within(body: Body) -> Iterator[Node]:
    """Its nodes in running order, each after those of its own bodies."""
    for node in body.nodes:
        for branch in node.branches:
            yield from nodes_within(branch)
        yield node


def _sources(node: Node) -> list[str]:
    """The values whose contents decide those of its outputs."""
    return [
        *node.inputs[: SHAPE_READERS.get(node.operator)],
        *(name for body in node.branches for name in body.outputs),
    ]


def _can_be_setting(given: Input) -> bool:
    """Whether this input may decide shapes: sizes, axes, scales and small tables of indices may, but not images."""
    shape = given.described.shape
    fixed = [length for length in shape if isinstance(length, int)]
    is_table = not is_float(given.dtype) and len(fixed) == len(shape)
    return (len(shape) <= 1 or is_table) and math.prod(fixed) <= LARGEST_SETTING
