"""Replaces attention that is spelt out by one node, whose kernels never store the scores.

A model may reshape and transpose the scores on their way, as Swin does to add a mask for each window. So the pass cuts
the scores' axes into *atoms*: the largest parts that no shape on the way splits. One atom is the keys, one the queries,
and the others are the node's leading axes. Every operand is then a view in those, and a bias stays broadcast.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from ...core.element_types import FLOAT32
from ...core.layout import DType
from ...ops.attention.problem import MOST_HEAD_SIZE
from ...ops.pointwise.functions import FUNCTIONS, WHERE
from ..arrangement import Arrangement
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import Length, are_identical, divides, hint_of
from ..ops.attention import Attention
from ..ops.elementwise import Apply
from ..ops.views import Expand, Reshape, Transpose, View
from .attention_patterns import Link, Operand, Pattern, find_patterns, operands_of
from .epilogues import is_conversion
from .exactness import mark_exact_nodes
from .tidy import makers_of, readers
from .uniform import compact, number_in

#: The most nodes that are searched in front of an operand, for its scale and for heads that are folded into the batch.
_LONGEST_CHAIN = 12
#: A score this low has a weight of zero beside any other, as minus infinity has.
_HIDING = -1e30
#: Atoms are numbered from 0. These stand for the axis along a head's rows, and for the queries if there is only one.
_ROW, _ONE_QUERY = -1, -2

#: The atoms in each axis of an array, outermost first.
_Labels = list[list[int]]


def fuse_attention(graph: Graph) -> bool:
    """Returns whether the graph then has attention for inference. It leaves dead nodes, for `drop_dead_nodes`."""
    was_fused = _drop_unread_statistics(graph)
    patterns = {pattern.second: pattern for pattern in find_patterns(graph)}
    if not patterns:
        return was_fused
    mark_exact_nodes(graph)
    made_by = makers_of(graph)
    for node in graph.take_nodes():
        pattern, graph.label = patterns.get(node), node.label
        is_free = pattern and not any(member.is_exact for member in pattern.nodes)
        if pattern and is_free and (result := _fused(graph, pattern, made_by)):
            graph.nodes.append(Node(Reshape(node.output.shape), {"input": result}, node.outputs, node.label))
        else:
            graph.nodes.append(node)
    return True


def _drop_unread_statistics(graph: Graph) -> bool:
    """Takes the log-sum-exp from attention that has no backward pass. Returns whether there was such a node."""
    nodes = [node for node in graph.nodes if isinstance(node.op, Attention)]
    uses = readers(graph) if nodes else {}
    for node in nodes:
        node.outputs = {name: y for name, y in node.outputs.items() if name == "output" or uses[y]}
    return any(len(node.outputs) == 1 for node in nodes)


class _Atoms:
    """The parts into which some strides cut the scores, outermost first."""

    def __init__(self, size: int) -> None:
        #: By their hints.
        self._cuts = {1: 1, hint_of(size): size}

    def cut(self, strides: Iterable[int]) -> bool:
        """Adds these cuts. It returns False, and adds none, unless all the parts would be whole."""
        cuts = dict(self._cuts)
        if any(cuts.setdefault(hint_of(stride), stride) != stride for stride in strides):
            return False
        if not all(divides(cuts[inner], cuts[outer]) for inner, outer in pairwise(sorted(cuts))):
            return False
        self._cuts = dict(sorted(cuts.items(), reverse=True))
        return True

    @property
    def lengths(self) -> list[int]:
        return [outer // inner for outer, inner in pairwise(self._cuts.values())]

    def labels(self, arrangement: Arrangement) -> _Labels:
        hints = list(self._cuts)
        return [
            [atom for n, step in axis for atom in range(hints.index(hint_of(n * step)), hints.index(hint_of(step)))]
            for axis in arrangement.axes
        ]  # fmt: skip


@dataclass
class _Scores:
    """`scale * query @ keyᵀ + sum(biases)`, and `fill` where one of the masks is False."""

    graph: Graph
    query: Value
    scale: float
    biases: list[Value] = field(default_factory=list)
    masks: list[Value] = field(default_factory=list)
    fill: float = -math.inf

    def follow(self, link: Link, others: Sequence[Value]) -> bool:
        """Takes in a pointwise node, given its other arguments. False if the scores then have no such form."""
        assert isinstance(link.node.op, Apply)
        function, other = link.node.op.function, others[0]
        if function is WHERE:
            fill = number_in(next(x for name, x in link.node.inputs.items() if name not in ("x0", link.name)))
            if fill is None or not fill < math.inf or (self.masks and fill != self.fill):
                return False
            self.fill = fill
            self.masks.append(other if link.name == "x1" else self.graph.apply("not", other))
            return True
        if function in (FUNCTIONS["add"], FUNCTIONS["sub"]):
            self.biases.append(other if function is FUNCTIONS["add"] else -other)
            return self.fill == -math.inf
        if (factor := _factor(link.node, link.name)) is not None:
            self.scale, self.fill = self.scale * factor, self.fill * factor
        elif self.masks or other.shape[-1] > 1:
            return False
        else:  # such as a temperature for each head
            self.query = self.graph.cast(self.graph.apply(function, self.query, other), self.query.dtype)
        self.biases = [self.graph.apply(function, bias, other) for bias in self.biases]
        return True

    def attended(
        self, key: Value, value: Value, shape: Sequence[int], zeroes_hidden_rows: bool
    ) -> Value | None:
        graph, dtype, size = self.graph, value.dtype, (self.query.shape[-2], key.shape[-2])
        biases = [bias for bias in self.biases if number_in(bias) != 0]
        masks = [mask for mask in self.masks if number_in(mask) != 1]
        # A finite score hides a key only beside a higher one, which another term might take away.
        hiding = _HIDING if len(biases) + len(masks) == 1 else -math.inf
        is_causal = False
        if not masks or self.fill <= hiding:
            causal = [term for term in biases + masks if _is_causal(term, size, hiding)]
            biases, masks = ([term for term in terms if term not in causal] for terms in (biases, masks))
            is_causal = bool(causal)
        # The sum of two 16-bit masks may overflow.
        bias = reduce(partial(graph.apply, "add"), map(graph.real, biases)) if len(biases) > 1 else None
        bias = biases[0] if len(biases) == 1 else bias
        if bias and bias.dtype not in (dtype, FLOAT32):
            return None
        mask = reduce(partial(graph.apply, "and"), masks) if masks else None
        op = Attention(self.scale, self.fill, is_causal, zeroes_hidden_rows)
        inputs = {"query": self.query, "key": key, "value": value, "bias": bias, "mask": mask}
        return graph.add(op, inputs, shape, dtype)


def _fused(graph: Graph, pattern: Pattern, made_by: dict[Value, Node]) -> Value | None:
    """The elements of the second product's result, from an `Attention` node. None if it cannot give them."""
    first, second = operands_of(pattern.first), operands_of(pattern.second)
    way = _arrangements(pattern)
    if not way or not first or not second or len(pattern.axes) > 1:
        return None
    weights, value, dtype = second[pattern.side], second[1 - pattern.side], pattern.second.output.dtype
    sizes = first[0].value.shape[-1], value.value.shape[-3 - value.summed]
    if any(isinstance(size, Length) or size > MOST_HEAD_SIZE for size in sizes):
        return None  # a head's size is compiled in
    if pattern.second.output.size // sizes[1] != weights.value.size // weights.value.shape[weights.summed]:
        return None  # the weights are broadcast, and would be computed many times

    if not (atoms := _atoms_of(pattern, way, [*first, value], made_by)):
        return None
    labels, lengths = list(map(atoms.labels, way)), dict(enumerate(atoms.lengths)) | {_ONE_QUERY: 1}

    # The softmax must be over the rows or the columns of the first product, and the second must sum over the same.
    keys = labels[len(pattern.to_softmax)][pattern.axes[0]]
    if len(keys) > 1 or keys not in labels[0][-2:] or keys != labels[-1][weights.summed]:
        return None
    key_side = labels[0][-2:].index(keys)
    rows, weights_rows = labels[0][-1 - key_side], labels[-1][-3 - weights.summed]
    queries = rows[-1] if rows else _ONE_QUERY
    if rows and queries not in weights_rows:
        return None  # each query may have values of its own
    stack = [atom for atom in lengths if atom not in (*keys, queries, _ONE_QUERY)]

    def matrices(
        operand: Operand, outer: _Labels, free: list[int], summed: list[int], last: list[int]
    ) -> Value:
        own = [*outer[:-2], *((free, summed) if operand.summed == -1 else (summed, free))]
        size = operand.value.shape[own.index([_ROW]) - len(own)]
        return _in_atoms(graph, operand.value, own, [*stack, *last], lengths | {_ROW: size})

    (query, query_scale), (key, key_scale) = (
        _unscaled(graph, first[side], dtype, made_by) for side in (1 - key_side, key_side)
    )
    if {query.value.dtype, key.value.dtype} != {dtype}:
        return None
    scores = _Scores(
        graph, matrices(query, labels[0], rows, [_ROW], [queries, _ROW]), query_scale * key_scale
    )
    for link, own in zip(pattern.to_softmax, labels[1:], strict=False):
        others = [_without_unit_factor(x, made_by) for x in _other_inputs(*link)]
        placed = [_in_atoms(graph, x, own, [*stack, queries, *keys], lengths) for x in others[:1]]
        if placed and not scores.follow(link, [compact(x) for x in placed]):
            return None
    if not np.finfo(np.float32).tiny < scores.scale < np.finfo(np.float32).max:
        return None

    result = scores.attended(
        matrices(key, labels[0], keys, [_ROW], [*keys, _ROW]),
        matrices(value, labels[-1], [_ROW], keys, [*keys, _ROW]),
        [*(lengths[atom] for atom in (*stack, queries)), sizes[1]],
        pattern.zeroes_hidden_rows,
    )
    last = [*weights_rows, _ROW] if pattern.side == 0 else [_ROW, *weights_rows]
    order = [*(atom for axis in labels[-1][:-2] for atom in axis), *last]
    own = [[atom] for atom in (*stack, queries, _ROW)]
    return result and _in_atoms(graph, result, own, order, lengths | {_ROW: sizes[1]})


def _arrangements(pattern: Pattern) -> list[Arrangement] | None:
    """That of the first product's result, and of each value on the way to the second."""
    found = [Arrangement.of(pattern.first.output.shape)]
    for node in (*(link.node for link in pattern.to_softmax), *pattern.views):
        # Broadcasting against a bias may add axes of length 1.
        view = node.op if isinstance(node.op, View) else Reshape(node.output.shape)
        if not (arrangement := found[-1].through(view)):
            return None
        found.append(arrangement)
    return found


def _atoms_of(
    pattern: Pattern, way: list[Arrangement], operands: list[Operand], made_by: dict[Value, Node]
) -> _Atoms | None:
    """Cut as the shapes on the way demand, and further where that makes an operand a view."""
    scores = pattern.first.output
    atoms = _Atoms(scores.size)
    if not atoms.cut(factor.stride for arrangement in way for axis in arrangement.axes for factor in axis):
        return None
    beside = [(x, own) for (x, _), own in zip(operands, (way[0], way[0], way[-1]), strict=True)]
    for link, own in zip(pattern.to_softmax, way[1:], strict=False):
        beside += [(x, own) for x in _other_inputs(*link)]
    for x, own in beside:
        atoms.cut(_folds(x, own, math.prod(scores.shape[-2:]), made_by))
    return atoms


def _other_inputs(node: Node, way: str) -> list[Value]:
    return [value for name, value in node.inputs.items() if name != way]


def _in_atoms(
    graph: Graph, x: Value, labels: _Labels, order: Sequence[int], lengths: dict[int, int]
) -> Value:
    """`x`, which broadcasts against axes with these labels, with an axis for each atom in `order`."""
    own = [
        atom
        for n, axis in zip(reversed(x.shape), reversed(labels), strict=False)
        if n > 1
        for atom in axis[::-1]
    ]
    held = iter(own[::-1])
    now = [next(held) if atom in own else atom for atom in order]
    split = graph.reshape(x, [lengths[atom] if atom in own else 1 for atom in now])
    return graph.transpose(split, [now.index(atom) for atom in order])


def _lead_up(value: Value, made_by: dict[Value, Node]) -> list[Link]:
    """The views, conversions and constant scales in front of the value, last first."""
    links: list[Link] = []
    while (node := made_by.get(value)) and len(links) < _LONGEST_CHAIN:
        if isinstance(node.op, Reshape | Transpose | Expand) or is_conversion(node):
            name = next(iter(node.inputs))
        elif not (name := next((name for name in node.inputs if _factor(node, name)), "")):
            break
        links.append(Link(node, name))
        value = node.inputs[name]
    return links


def _factor(node: Node, name: str) -> float | None:
    """The positive number by which the node multiplies that input, if it does nothing else."""
    if node.op != Apply(FUNCTIONS["mul"]) and (node.op, name) != (Apply(FUNCTIONS["div"]), "x0"):
        return None
    [other] = _other_inputs(node, name)
    number = number_in(other) if other.size == 1 and other.ndim <= node.inputs[name].ndim else None
    if number is None or not 0 < number < math.inf or node.output.dtype.kind in "iub":
        return None
    return number if node.op == Apply(FUNCTIONS["mul"]) else 1 / number


def _without_unit_factor(x: Value, made_by: dict[Value, Node]) -> Value:
    """An exported `baddbmm` multiplies its mask by 1, which would store it for every head."""
    first = _lead_up(x, made_by)[:1]
    return next((node.inputs[name] for node, name in first if _factor(node, name) == 1), x)


def _unscaled(
    graph: Graph, operand: Operand, dtype: DType, made_by: dict[Value, Node]
) -> tuple[Operand, float]:
    """The query or the key without the constant scales in front of it, and their product."""
    links = _lead_up(operand.value, made_by)
    while links and (
        isinstance(links[-1].node.op, View) or links[-1].node.inputs[links[-1].name].dtype != dtype
    ):
        links.pop()
    x, scale = links[-1].node.inputs[links[-1].name] if links else operand.value, 1.0
    for node, name in reversed(links):
        if isinstance(node.op, View):
            x = graph.add(node.op, {"input": x}, node.output.shape, x.dtype)
        scale *= _factor(node, name) or 1
    return operand._replace(value=x), scale


def _folds(x: Value, scores: Arrangement, matrix: int, made_by: dict[Value, Node]) -> list[int]:
    """The strides that cut the scores' leading axes where views merged those of `x`, as of batch and heads.

    `matrix` is the size of one matrix of scores.
    """
    views = [node for node, _ in reversed(_lead_up(x, made_by)) if isinstance(node.op, View)]
    own = Arrangement.of(views[0].inputs["input"].shape if views else x.shape)
    for node in views:
        own = own.through(node.op) or Arrangement.of(node.output.shape)
    strides = []
    for parts, axis in zip(reversed(own.axes[:-2]), reversed(scores.axes[:-2]), strict=False):
        split = len(parts) > 1 and Arrangement((axis,)).through(Reshape(tuple(n for n, _ in parts)))
        strides += [stride for part in (split.axes if split else ()) for _, stride in part if stride > matrix]
    return strides


def _is_causal(term: Value, size: tuple[int, int], hiding: float) -> bool:
    """Whether a bias or a mask does nothing but hide from each query the keys after its own."""
    if not term.constant or not are_identical(term.shape, (1,) * (term.ndim - 2) + size):
        return False
    values, is_seen = term.constant.array.reshape(size), np.tri(*size, dtype=bool)
    if term.dtype == bool:
        return np.array_equal(values, is_seen)
    return not values[is_seen].any() and bool((values[~is_seen].astype(np.float64) <= hiding).all())
