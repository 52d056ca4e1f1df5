"""Adds a model's nodes to a graph, as far as they go without the host reading anything back from the device."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.errors import Error, OutOfMemoryError, UnsupportedError
from ..graph.builder import Graph, varying
from ..graph.ir import Value
from .files import ModelError
from .model import Node
from .operators import OPERATORS
from .operators.registry import AfterCount
from .shape_arithmetic import host_work

#: What Python and NumPy raise when an operator meets a wrong rank, a zero or a list of the wrong length.
MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


class CarriedSequence(NamedTuple):
    """A sequence from an earlier segment. It stays with the host, so that its length makes no new plan."""

    name: str


class Finish(NamedTuple):
    """The second half of a node that gave an `AfterCount`. Its inputs are the count and then the operands."""

    node: Node
    function: Callable[..., Any]
    options: tuple[Hashable, ...]
    inputs: tuple[str, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.node.outputs

    def reads(self) -> Iterator[str]:
        return iter(self.inputs)


Task: TypeAlias = Node | Finish


class Rest:
    """What a graph could not take."""

    def __init__(self) -> None:
        #: The values that the host must read back.
        self.reads: dict[str, None] = {}
        #: The nodes that the host runs once the graph has run: loops, branches with cuts, and work on sequences.
        self.for_host: list[Node] = []
        #: The nodes that wait for either, in order, after those that the host repeats on what it reads.
        self.waiting: list[Task] = []
        #: The outputs of both kinds of node, but for those that are repeated.
        self.missing: set[str] = set()


class Translator:
    def __init__(self, g: Graph, opset: int, key_of: Callable[[Node], Value]) -> None:
        self._g, self._opset, self._key_of = g, opset, key_of
        #: Exporters repeat NonZero for each use of a mask. Its kernels should run once.
        self._counted: dict[Hashable, AfterCount] = {}

    def add(self, tasks: Iterable[Task], values: dict[str, Any]) -> Rest:
        """Adds each result to `values`, which has the constants, and the inputs or the values around a branch."""
        rest, queue, done = Rest(), deque(tasks), []
        while queue:
            task = queue.popleft()
            if rest.missing and not rest.missing.isdisjoint(task.reads()):
                rest.waiting.append(task)
                rest.missing.update(filter(None, task.outputs))
                continue
            node = task.node if isinstance(task, Finish) else task
            self._g.label = node.label
            operands = [self.operand(values, name) for name in task.inputs]
            try:
                with np.errstate(all="ignore"):
                    results = self._results(task, operands, values, rest)
                if results is None:
                    rest.missing.update(filter(None, task.outputs))
                elif isinstance(results, AfterCount):
                    parts = (results.count, *results.operands)
                    names = tuple(
                        f"{next(filter(None, node.outputs))}\0{index}" for index in range(len(parts))
                    )
                    values.update(zip(names, parts, strict=True))
                    queue.appendleft(Finish(node, results.finish, results.options, names))
                else:
                    results = results if isinstance(results, list) else [results]
                    values.update(zip(node.outputs, results[: len(node.outputs)], strict=True))
                    done.append(node)
            except (Error, MemoryError, *MISFITS) as error:
                raise blamed(node, [x for x in operands if isinstance(x, Value)], error) from error
        if rest.reads:
            later = (name for task in rest.waiting for name in task.reads())
            reads, repeated = host_work(done, values, rest.reads, later)
            rest.reads, rest.waiting = dict.fromkeys(reads), [*repeated, *rest.waiting]
        return rest

    def operand(self, values: dict[str, Any], name: str) -> Any:
        """A value, a sequence of them, or None."""
        if name and isinstance(values[name], np.ndarray):
            values[name] = self._g.constant(values[name])
        return values[name] if name else None

    def _results(self, task: Task, operands: list[Any], values: dict[str, Any], rest: Rest) -> Any:
        """None if the task has been put into `rest`."""
        if isinstance(task, Finish) or task.operator == "If":
            known = [0]
        elif task.branches or (task.operator != "Identity" and CarriedSequence in map(type, operands)):
            rest.for_host.append(task)
            return None
        else:
            known = [place for place in OPERATORS[task.operator].known if place < len(operands)]
        if unknown := [
            task.inputs[place] for place in known if operands[place] and not operands[place].is_on_host
        ]:
            rest.reads |= dict.fromkeys(unknown)
            rest.waiting.append(task)
            return None
        if isinstance(task, Finish):
            (count,) = varying.lengths_of(operands[0])
            return task.function(self._g, count, *operands[1:], *task.options)
        if not task.branches:
            return self._build(task, operands)
        branch = task.branches[bool(varying.pinned(operands[0]).item())]
        inner = values | branch.constants
        if self.add(branch.nodes, inner).missing:
            rest.for_host.append(task)
            return None
        return [self.operand(inner, name) for name in branch.outputs]

    def _build(self, node: Node, operands: list[Any]) -> Any:
        operator, keywords = OPERATORS[node.operator], dict(node.attributes)
        work = node.operator, *operands
        if not keywords and work in self._counted:
            return self._counted[work]
        arguments = [
            varying.pinned(x) if place in operator.arrays and x is not None else x
            for place, x in enumerate(operands)
        ]
        for place, name in enumerate(operator.inputs):
            if name in keywords:
                array = np.asarray(keywords[name])
                keywords[name] = array if place in operator.arrays else self._g.constant(array)
        for name, number in (("opset", self._opset), ("outputs", len(node.outputs))):
            if name in operator.keywords:
                keywords.setdefault(name, number)  # QLinearSoftmax has an attribute named opset
        if "key" in operator.keywords:
            keywords["key"] = self._key_of(node)
        results = operator.build(self._g, *arguments, **keywords)
        if isinstance(results, AfterCount) and not node.attributes:
            self._counted[work] = results
        return results


def blamed(node: Node, operands: Iterable[Any], error: BaseException) -> Error:
    """The error as the node's. Each operand has a type and a shape."""
    shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands)
    message = f"{node} cannot take {shapes or 'its inputs'}: {error}"
    if isinstance(error, MemoryError):
        return OutOfMemoryError(message)
    return UnsupportedError(message) if isinstance(error, NotImplementedError) else ModelError(message)
