"""Moves pointwise nodes and reductions across reshapes and transposes, so that neighbours share a shape and can fuse.

PyTorch folds the rows of a linear layer's input into one axis, and unfolds its result. A backward pass sums each
gradient for a bias in that shape, and for a norm in another. Loops fuse only within one shape, so each would read the
array again. Here every such node takes the shape in which its latest operand was computed.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from ...core.element_types import FLOAT32, STORAGE_ONLY
from ...core.layout import Layout, Shape
from ...ops.pointwise.functions import ROUND_TO_STORAGE
from ..builder import Graph
from ..builder.checks import broadcast_shapes
from ..ir import Node, Value
from ..ops.elementwise import Apply, Reduce, is_cast
from ..ops.products import Linear
from ..ops.views import Concat, Expand, Reshape, Transpose, broadcast

#: Pointwise work on the graph's inputs alone is repeated in each shape that wants it, up to so many nodes.
_MOST_REPEATED = 8
#: A value that is more views than this away from its root stays where it is.
_LONGEST_CHAIN = 4


class _Link(NamedTuple):
    view: Reshape | Transpose
    source: Shape

    @property
    def result(self) -> Shape:
        view = self.view
        return view.shape if isinstance(view, Reshape) else tuple(self.source[axis] for axis in view.axes)

    @property
    def inverse(self) -> "_Link":
        view = self.view
        return _Link(
            Reshape(self.source) if isinstance(view, Reshape) else view.inverse(self.source), self.result
        )

    @property
    def is_free(self) -> bool:
        """Whether it is a view of any layout. It then merges no axes."""
        dense = Layout.dense([length + 1 for length in self.source], FLOAT32)
        return self.view.applied_to(dense._replace(shape=self.source)) is not None


_Chain: TypeAlias = tuple[_Link, ...]


def share_shapes(graph: Graph) -> None:
    """It takes a graph without symbols, and leaves dead nodes behind, for `drop_dead_nodes`."""
    sharer, renamed = _Sharer(graph), dict[Value, Value]()
    for node in graph.take_nodes():
        graph.label = node.label
        node.inputs = {name: renamed.get(value, value) for name, value in node.inputs.items()}
        if not node.is_exact and (result := sharer.rebuilt(node)):
            renamed[node.output] = result
        else:
            graph.nodes.append(node)
            sharer.places |= dict.fromkeys(node.outputs.values(), len(graph.nodes))
    graph.outputs = [y._replace(value=renamed.get(y.value, y.value)) for y in graph.outputs]
    graph.watched = {renamed.get(value, value) for value in graph.watched}


class _Sharer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: For the result of reshapes and transposes: its root, which is no such view, and the chain from there.
        self.origins: dict[Value, tuple[Value, _Chain]] = {}
        #: For each root that a kernel computes, the position of its node.
        self.places: dict[Value, int] = {}
        #: For the results of pointwise work on the graph's inputs alone: the op, its operands and the number of nodes.
        self.movable: dict[Value, tuple[Apply, Mapping[str, Value], int]] = {}
        #: The source of each broadcast, of each cast from 16 bits to float32, and of each reshape that folds rows.
        self.unexpanded: dict[Value, Value] = {}
        self.unwidened: dict[Value, Value] = {}
        self.unfolded: dict[Value, Value] = {}
        #: The results of loops, which are rounded to their type only if they are stored.
        self.unrounded: set[Value] = set()
        self.concatenations: dict[Value, Node] = {}

    def rebuilt(self, node: Node) -> Value | None:
        """Adds the nodes that take the place of this one, and returns their result. None if it stays as it is."""
        op, graph = node.op, self.graph
        if isinstance(op, Apply):
            return self._pointwise(op, node.inputs, node.output)
        if isinstance(op, Concat):
            self.concatenations[node.output] = node
        if (x := node.inputs.get("input")) is None:
            return None
        if isinstance(op, Reshape) and x in self.concatenations and (stacked := self._stacked(x, op.shape)):
            return stacked
        if isinstance(op, Reduce):
            return self._reduction(op, x, node.output)
        if isinstance(op, Reshape | Transpose):
            result = self._viewed(x, _Link(op, x.shape))
            if isinstance(op, Reshape) and 1 < result.ndim < x.ndim and x.shape[-1] == result.shape[-1]:
                self.unfolded[result] = x
            return result
        if isinstance(op, Expand):
            result = graph.expand(x, op.shape)
            self.unexpanded[result] = self.unexpanded.get(x, x)
            return result
        if isinstance(op, Linear) and (rows := self.unfolded.get(x)):
            shape = *rows.shape[:-1], node.output.shape[-1]
            result = graph.add(op, node.inputs | {"input": rows}, shape, node.output.dtype)
            self.places[result] = len(graph.nodes)
            return self._viewed(result, _Link(Reshape(node.output.shape), shape))
        return None

    def _stacked(self, whole: Value, shape: Shape) -> Value | None:
        """`stack` arrives as a concatenation and a reshape. With a new axis from the start, any layout can hold it."""
        node = self.concatenations[whole]
        assert isinstance(node.op, Concat)
        axis, parts = node.op.axis, list(node.inputs.values())
        if len(shape) <= axis or shape[axis] != len(parts):
            return None
        if any(part.shape != shape[:axis] + shape[axis + 1 :] for part in parts):
            return None
        unit = *shape[:axis], 1, *shape[axis + 1 :]
        result = self.graph.concat([self._viewed(x, _Link(Reshape(unit), x.shape)) for x in parts], axis)
        self.places[result] = len(self.graph.nodes)
        return result

    def _pointwise(self, op: Apply, given: Mapping[str, Value], like: Value) -> Value:
        inputs = {name: self.unexpanded.get(value, value) for name, value in given.items()}
        if not op.function.fast:  # which is only as exact as its operand's type
            inputs = {name: self._narrow(value) for name, value in inputs.items()}
        shape = broadcast_shapes(*(value.shape for value in inputs.values()))
        chain = self._chain_of(inputs.values(), shape)
        back = _inverse(chain)
        result = self._applied(op, {name: self._moved(value, back) for name, value in inputs.items()}, like)
        result = self._through(result, chain)
        if shape != like.shape:
            self.unexpanded[expanded := self.graph.expand(result, like.shape)] = result
            return expanded
        return result

    def _applied(self, op: Apply, inputs: Mapping[str, Value], like: Value) -> Value:
        first, roots = inputs["x0"], [self._origin(value)[0] for value in inputs.values()]
        # Autocast widens a layer's result, and narrows it again for the next layer.
        is_rounded = op.function is ROUND_TO_STORAGE and roots[0] not in self.unrounded
        if is_rounded or (is_cast(op) and first.dtype == like.dtype):
            return first
        result = self.graph.add(op, inputs, broadcast_shapes(*(x.shape for x in inputs.values())), like.dtype)
        self.unrounded.add(result)
        if is_cast(op) and like.dtype == FLOAT32 and first.dtype in STORAGE_ONLY:
            self.unwidened[result] = first
        count = 1 + sum(self.movable[root][2] for root in roots if root in self.movable)
        if count <= _MOST_REPEATED and not any(root in self.places for root in roots):
            self.movable[result] = op, inputs, count
        else:
            self.places.setdefault(result, len(self.graph.nodes))
        return result

    def _reduction(self, op: Reduce, x: Value, like: Value) -> Value:
        x = self._narrow(x) if op.kind == "sum" else x
        back = _inverse(self._chain_of([x], x.shape))
        x, narrowed = self._moved(x, back), _narrowed(back, like.shape)
        shape = narrowed[-1].result if narrowed else like.shape
        axes = tuple(axis for axis, length in enumerate(shape) if length != x.shape[axis])
        result = self.graph.add(Reduce(op.kind, axes), {"input": x}, shape, like.dtype)
        self.places.setdefault(result, len(self.graph.nodes))
        self.unrounded.add(result)
        return self._through(result, _inverse(narrowed))

    def _narrow(self, value: Value) -> Value:
        """The value before any cast from 16 bits to float32, in which loops compute anyway."""
        root, chain = self._origin(value)
        return self._through(self.unwidened[root], chain) if root in self.unwidened else value

    def _chain_of(self, operands: Iterable[Value], shape: Shape) -> _Chain:
        """The views from the root that was computed last, if any operand can go back along them without a copy.

        A smaller operand, such as a norm's statistic, counts only where no operand of the whole `shape` is computed.
        """
        ranked: list[tuple[tuple[bool, int], _Chain]] = []
        for value in (value for value in operands if value.ndim == len(shape) and not value.constant):
            root, chain = self._origin(value)
            if value.shape == shape:
                ranked.append(((root in self.places, self.places.get(root, -1)), chain))
            elif root in self.places and all(isinstance(link.view, Transpose) for link in chain):
                back = tuple(_Link(link.inverse.view, shape) for link in chain)
                ranked.append(((False, self.places[root]), _inverse(back)))
        _, chain = max(ranked, key=lambda option: option[0], default=(None, ()))
        return chain if all(link.is_free for link in _inverse(chain)) else ()

    def _moved(self, value: Value, links: _Chain) -> Value:
        """The value, which broadcasts to the source of the first link, as it is at the end of the last."""
        root, chain = self._origin(value)
        for link in _narrowed(links, value.shape):
            chain = _extended(chain, link)
        if root in self.movable and chain and all(link.is_free for link in chain):
            op, inputs, _ = self.movable[root]
            return self._applied(op, {name: self._moved(x, chain) for name, x in inputs.items()}, root)
        return self._through(root, chain) if links else value

    def _through(self, value: Value, chain: _Chain) -> Value:
        for link in chain:
            value = self._viewed(value, link)
        return value

    def _viewed(self, value: Value, link: _Link) -> Value:
        root, chain = self._origin(value)
        if not (chain := _extended(chain, link)):
            return root
        result = self.graph.add(link.view, {"input": value}, link.result, value.dtype)
        if len(chain) <= _LONGEST_CHAIN and not result.constant:
            self.origins[result] = root, chain
        return result

    def _origin(self, value: Value) -> tuple[Value, _Chain]:
        return self.origins.get(value, (value, ()))


def _inverse(chain: _Chain) -> _Chain:
    return tuple(link.inverse for link in reversed(chain))


def _extended(chain: _Chain, link: _Link) -> _Chain:
    """Two views of one kind become one, and one that changes nothing is dropped."""
    view = link.view
    if chain and type(chain[-1].view) is type(view):
        (earlier, source), chain = chain[-1], chain[:-1]
        if isinstance(view, Transpose) and isinstance(earlier, Transpose):
            view = Transpose(tuple(earlier.axes[axis] for axis in view.axes))
        link = _Link(view, source)
    is_idle = (
        view.shape == link.source if isinstance(view, Reshape) else view.axes == tuple(sorted(view.axes))
    )
    return chain if is_idle else (*chain, link)


def _narrowed(links: _Chain, shape: Shape) -> _Chain:
    """Free links, as they act on an array of `shape` that broadcasts to the source of the first."""
    found = []
    if links and (added := len(links[0].source) - len(shape)):
        found.append(_Link(Reshape((1,) * added + shape), shape))
        shape = found[-1].result
    for view, source in links:
        if isinstance(view, Reshape):
            seen = view.applied_to(broadcast(Layout.dense(shape, FLOAT32), source))
            assert seen
            view = Reshape(tuple(n if stride else 1 for n, stride in zip(*seen[0][:2], strict=True)))
        found.append(_Link(view, shape))
        shape = found[-1].result
    return tuple(found)
