"""Loop fusion: gathers pointwise nodes and reductions into as few kernels as it can.

A loop runs over one shape. It may reduce some axes, and then do pointwise work on the reduced values, such as dividing
a sum by a count. Those values, and all that the loop computes from them, are called late.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...core.layout import Shape, ceil_div
from ...ops.pointwise.formula import Formula, Instruction, Load, Number, Total, Write
from ...ops.pointwise.functions import ROUND_TO_STORAGE, with_numbers_as_arguments
from ...ops.pointwise.kernels import most_parameters
from ...ops.pointwise.types import computed
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply, Loop, Reduce, is_cast
from .exactness import is_step

#: These limits keep a kernel's arguments within the 1 KB that every device takes, and its accumulators in registers.
_MOST_NODES, _MOST_INPUTS, _MOST_TOTALS = 36, 16, 4
#: A value that takes more nodes than this is stored, and never recomputed by its readers.
_MOST_REPEATED = 6
#: The edges that a search for a cycle may follow. Where it needs more in both directions, two groups stay apart. This
#: keeps the pass linear in the size of the graph.
_MOST_SEARCHED = 512
#: In training, reductions of at most so many elements, and at most so many nodes apart, may share a loop.
_SMALL_SUM, _NEAR = 2**20, 8


@dataclass(eq=False)
class _FusedGroup:
    """Nodes that are fused into one loop. If `shape` is None, it holds a single node of a kind that cannot be fused."""

    nodes: list[Node]
    #: No group has a lower level than one that it reads from, so a path between two lies between their levels.
    level: int
    shape: Shape | None = None
    axes: Shape = ()
    #: The results of its reductions, and the values that it computes from them.
    late: set[Value] = field(default_factory=set)

    @property
    def reduced_shape(self) -> Shape | None:
        return self.shape and tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))

    @cached_property
    def made(self) -> set[Value]:
        return {value for node in self.nodes for value in node.outputs.values()}

    @cached_property
    def inputs(self) -> list[Value]:
        made = self.made
        return list(dict.fromkeys(v for node in self.nodes for v in node.inputs.values() if v not in made))


class _Fuser:
    def __init__(self, graph: Graph, most_nodes: Mapping[Node, int]) -> None:
        #: For some nodes, a lower limit than `_MOST_NODES` on the loop that holds them.
        self.most_nodes = most_nodes
        self.graph, self.places = graph, {node: place for place, node in enumerate(graph.nodes)}
        self.owners: dict[Value, _FusedGroup] = {}
        #: For each value, a result of each node so far that reads it.
        self.dependents: dict[Value, list[Value]] = defaultdict(list)
        self.makers = {value: node for node in graph.nodes for value in node.outputs.values()}
        #: The reductions whose loops read each value from memory.
        self.reducers: dict[Value, list[Node]] = defaultdict(list)
        #: The values that are rematerialised: each loop that reads one computes it again.
        self.repeated: set[Value] = set()
        self.last_small_sum: Node | None = None

    def add(self, node: Node) -> None:
        group = _FusedGroup([node], self.places[node])
        for value in group.inputs:
            self.dependents[value].append(next(iter(node.outputs.values())))
        self.owners |= dict.fromkeys(node.outputs.values(), group)
        if isinstance(node.op, Reduce):
            group.shape, group.axes, group.late = node.inputs["input"].shape, node.op.axes, {node.output}
        elif isinstance(node.op, Apply):
            group.shape = node.output.shape
        else:
            return
        # Try the most recent input first, since its loop may itself depend on an older input's.
        for value in sorted(
            filter(self.owners.get, node.inputs.values()), key=lambda v: -self.places[self.makers[v]]
        ):
            self._merge(self.owners[node.output], self.owners[value])
        if isinstance(node.op, Reduce):
            for value in self.owners[node.output].inputs:
                if value.shape == node.inputs["input"].shape:
                    for sibling in self.reducers[value][-_MOST_TOTALS:]:
                        self._merge(self.owners[node.output], self.owners[sibling.output])
                    self.reducers[value].append(node)
            # A backward pass has pairs of small sums, as for a norm's weight and bias, whose time is all launch.
            if self.graph.learned and node.inputs["input"].size <= _SMALL_SUM:
                if self.last_small_sum and self.places[node] - self.places[self.last_small_sum] <= _NEAR:
                    self._merge(self.owners[node.output], self.owners[self.last_small_sum.output])
                self.last_small_sum = node

    def _merge(self, one: _FusedGroup, other: _FusedGroup) -> None:
        """Fuses two groups, unless their shapes differ, the kernel would be too large, or a cycle would result."""
        if one is other or other.shape is None:
            return
        main, guest = (one, other) if one.axes else (other, one)
        if guest.shape == main.shape and guest.axes in ((), main.axes):
            late = main.late | guest.late
        elif not guest.axes and guest.shape == main.reduced_shape:
            late = main.late | guest.made
        else:
            return
        nodes = sorted(main.nodes + guest.nodes, key=self.places.__getitem__)
        merged = _FusedGroup(nodes, main.level, main.shape, main.axes, late)
        inputs, made = merged.inputs, merged.made
        totals = sum(isinstance(node.op, Reduce) for node in nodes)
        if len(nodes) > _MOST_NODES or len(inputs) > _MOST_INPUTS or totals > _MOST_TOTALS:
            return
        if self.most_nodes and any(len(nodes) > self.most_nodes.get(node, _MOST_NODES) for node in nodes):
            return
        for node in nodes:
            reads_late = node.output in late and not isinstance(node.op, Reduce)
            if any(value in made and (value in late) != reads_late for value in node.inputs.values()):
                return
        if (level := self._make_room(main, guest)) is not None:
            merged.level = level
            self.owners |= dict.fromkeys(made, merged)

    def _make_room(self, one: _FusedGroup, other: _FusedGroup) -> int | None:
        """The level for the union of two groups, or None if another launch might have to run between them.

        What follows the pair is raised to the higher one's level, or what precedes it is lowered to the lower one's.
        """
        low, high = sorted((one.level, other.level))
        for neighbours, level in (self._followers, high), (self._sources, low):
            between = _reached((one, other), neighbours, range(low, high + 1))
            if between is None:
                continue
            if one in between or other in between:
                return None
            for group in between:
                group.level = level
            return level
        return None

    def _followers(self, group: _FusedGroup) -> Iterator[_FusedGroup]:
        made = (value for node in group.nodes for value in node.outputs.values())
        return (self.owners[result] for value in made for result in self.dependents[value])

    def _sources(self, group: _FusedGroup) -> Iterator[_FusedGroup | None]:
        return map(self.owners.get, group.inputs)

    def finish(self) -> list[Node]:
        groups = list(dict.fromkeys(self.owners.values()))
        readers: dict[Value, list[_FusedGroup | None]] = defaultdict(list)
        for group in groups:
            for value in group.inputs:
                readers[value].append(group)
        for output in self.graph.outputs:
            readers[output.value].append(None)
        for node in self.graph.nodes:
            if isinstance(node.op, Apply) and self._is_cheaper_again(node.output, readers[node.output]):
                self.repeated.add(node.output)
        stored = {output.value for output in self.graph.outputs}
        nodes = []
        for group in reversed(self._in_order(groups)):
            if group.shape is None:
                nodes.append(group.nodes[0])
            elif results := [node.output for node in group.nodes if node.output in stored]:
                nodes.append(self._loop(group, results))
            else:
                continue
            stored.update(nodes[-1].inputs.values())
        return nodes[::-1]

    def _is_cheaper_again(self, value: Value, readers: list[_FusedGroup | None]) -> bool:
        """Whether recomputing the value in each reader moves fewer bytes than storing and loading it."""
        if not readers or any(group is None or group.shape is None for group in readers):
            return False
        if any(node in self.most_nodes for group in readers if group for node in group.nodes):
            return False
        nodes, leaves = self._expression(value)
        if len(nodes) > _MOST_REPEATED or any(isinstance(node.op, Reduce) for node in nodes):
            return False
        if any(len(group.inputs) + len(leaves) > _MOST_INPUTS for group in readers if group):
            return False
        if any(
            self.makers[value].op == Apply(ROUND_TO_STORAGE) and is_step(n)
            for g in readers
            if g
            for n in g.nodes
        ):
            return False  # a step function must see the same bits as the loop that made them
        if all(is_cast(node.op) for node in nodes):
            return True
        is_plain = all(isinstance(n.op, Apply) and n.op.function.is_cheap for n in nodes)
        is_broadcast = any(group and value.shape != group.shape for group in readers)
        large = {leaf for leaf in leaves if leaf.size * 4 > value.size}
        moved = sum(leaf.nbytes for group in readers if group for leaf in large.difference(group.inputs))
        return is_plain and not is_broadcast and moved < value.nbytes * (len(readers) + 1)

    def _expression(self, value: Value) -> tuple[set[Node], set[Value]]:
        """The nodes of its own loop that lead to a value, and what they read."""
        group, nodes, leaves, waiting = self.owners[value], set[Node](), set[Value](), [value]
        while waiting and len(nodes) <= _MOST_REPEATED:
            found = waiting.pop()
            if self.owners.get(found) is not group and found not in self.repeated:
                leaves.add(found)
            elif self.makers[found] not in nodes:
                nodes.add(self.makers[found])
                waiting += self.makers[found].inputs.values()
        return nodes, leaves

    def _in_order(self, groups: list[_FusedGroup]) -> list[_FusedGroup]:
        """The groups in topological order, each as near to the position of its last node as its inputs allow."""
        followers: dict[_FusedGroup, list[_FusedGroup]] = defaultdict(list)
        awaited = {}
        for group in groups:
            sources = set(filter(None, self._sources(group)))
            awaited[group] = len(sources)
            for source in sources:
                followers[source].append(group)
        ready = sorted((self.places[group.nodes[-1]], group) for group in groups if not awaited[group])
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready)[1])
            for follower in followers[ordered[-1]]:
                awaited[follower] -= 1
                if not awaited[follower]:
                    heapq.heappush(ready, (self.places[follower.nodes[-1]], follower))
        assert len(ordered) == len(groups)
        return ordered

    def _loop(self, group: _FusedGroup, results: list[Value]) -> Node:
        steps: list[Instruction] = []
        inputs: dict[str, Value] = {}
        places: dict[Value, int] = {}

        def step_of(value: Value, within: _FusedGroup) -> int:
            if value not in places:
                owner = self.owners.get(value)
                if owner and (owner is within or value in self.repeated):
                    op, arguments = self.makers[value].op, self.makers[value].inputs.values()
                    assert isinstance(op, Apply | Reduce)
                    given = [step_of(argument, owner) for argument in arguments]
                    action, numbers = (
                        with_numbers_as_arguments(op.function)
                        if isinstance(op, Apply)
                        else (Total(op.kind), ())
                    )
                    given += range(len(steps), len(steps) + len(numbers))
                    steps.extend(
                        Instruction(Number((kind := computed(value.dtype)).type(n)), kind) for n in numbers
                    )
                    step = Instruction(action, value.dtype, tuple(given))
                elif value.constant and value.size == 1:
                    step = Instruction(Number(value.constant.array.flat[0]), value.dtype)
                elif value.lengths is not None and value.lengths.size == 1:  # such as the count in a mean
                    step = Instruction(Number(value.lengths.flat[0]), value.dtype)
                else:
                    step = Instruction(Load(name := f"x{len(inputs)}"), value.dtype)
                    inputs[name] = value
                places[value] = len(steps)
                steps.append(step)
            return places[value]

        outputs = {f"y{index}": value for index, value in enumerate(results)}
        stores = {Write(name, step_of(value, group)): value in group.late for name, value in outputs.items()}
        early, late = (
            tuple(store for store in stores if stores[store] == is_late) for is_late in (False, True)
        )
        assert group.shape is not None
        formula = Formula(group.shape, tuple(steps), early, group.axes, late)
        return Node(Loop((formula,)), inputs, outputs, self.makers[results[-1]].label)


def _reached(
    pair: tuple[_FusedGroup, _FusedGroup],
    neighbours: Callable[[_FusedGroup], Iterator[_FusedGroup | None]],
    levels: range,
) -> set[_FusedGroup] | None:
    """The groups within `levels` that paths from the pair reach, or None if they are too many to search.

    It stops at a path that comes back to the pair by way of a third group, and includes the one that it came to.
    """
    found, waiting, searched = set[_FusedGroup](), list(pair), 0
    while waiting:
        start = waiting.pop()
        for group in neighbours(start):
            if (searched := searched + 1) > _MOST_SEARCHED:
                return None
            if group in pair:
                if start not in pair:
                    return found | {group}
            elif group and group.level in levels and group not in found:
                found.add(group)
                waiting.append(group)
    return found


def fits(node: Node, max_parameters: int | None) -> bool:
    """False for a loop whose kernels may take more parameters than the device allows."""
    if max_parameters is None or not isinstance(node.op, Loop):
        return True
    return most_parameters(node.op.stages) <= max_parameters


def fuse_loops(graph: Graph, max_parameters: int | None) -> None:
    """A loop's parameters are known only once it is whole. If they are too many, its nodes fuse again, in halves."""
    most_nodes: dict[Node, int] = {}
    while True:
        fuser = _Fuser(graph, most_nodes)
        for node in graph.nodes:
            fuser.add(node)
        fused = fuser.finish()
        too_wide = [
            fuser.owners[next(iter(loop.outputs.values()))]
            for loop in fused
            if not fits(loop, max_parameters)
        ]
        halved = {node: ceil_div(len(group.nodes), 2) for group in too_wide for node in group.nodes}
        if halved.items() <= most_nodes.items():
            graph.nodes = fused
            return
        most_nodes |= halved
