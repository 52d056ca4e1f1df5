"""Partitions a captured graph into its forward and backward passes, and builds the engine's program for each."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import fx

from ..core.element_types import FLOAT32
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout
from ..graph import Graph, Program, ProgramCache, Value
from ..graph.ir import order_of
from ..graph.passes.exactness import is_learned
from ..graph.passes.tidy import drop_dead_nodes
from .assertions import add_status
from .capture import Captured, origin
from .guards import numpy_type
from .rules import RANDOM, name_of
from .saved import parts_of_concatenations, recompute_norms, worth_keeping
from .transfers import OutputPacking, array_of, order_in_memory
from .translation import check_supported, needed_for, shape_and_type, translate

_REARRANGING = "clone", "detach", "alias", "t", "permute", "transpose"


class Backward(NamedTuple):
    program: Program
    packing: OutputPacking
    #: The indices of the tensors whose gradients the program gives.
    targets: list[int]


class Partition:
    """The forward and backward programs for one capture.

    `read` and `reread` are indices into the call's tensors. The forward program takes the tensors in `read`, and then
    any random seeds. It gives `results`, and then `saved`: the activations that the backward pass needs.

    A backward program takes the tensors in `reread`, then `saved`, and then the gradients of some results.
    """

    def __init__(
        self,
        captured: Captured,
        tensors: Sequence[torch.Tensor],
        program_cache: ProgramCache,
        run_type: DType,
    ) -> None:
        self.captured, self._program_cache = captured, program_cache
        self._orders = [order_in_memory(tensor) for tensor in tensors]
        #: The increment of each counter, such as batch norm's `num_batches_tracked`. The host adds it, to save a
        #: launch.
        self.counters = {
            i: step for i, node in captured.updates.items() if (step := _increment(node, captured.primals[i]))
        }
        updates = [node for index, node in captured.updates.items() if index not in self.counters]
        self.results = [leaf for leaf in captured.leaves if isinstance(leaf, fx.Node)] + updates
        recompute_norms(captured.graph.graph)
        self._forward_nodes = _with_siblings(needed_for(self.results))
        self._kept = worth_keeping(self._forward_nodes)
        backward_nodes = needed_for(captured.gradients.values(), self._kept.__contains__)
        check_supported([*self._forward_nodes, *backward_nodes])

        forward, used = set(self._forward_nodes), set(self._forward_nodes + backward_nodes)
        self._learned = {
            node
            for node, tensor in zip(captured.primals, tensors, strict=True)
            if _holds_learned_weights(tensor)
        }
        self._types = [
            run_type
            if run_type != FLOAT32 and _is_only_multiplied(node, used, forward, self._learned)
            else numpy_type(tensor.dtype)
            for node, tensor in zip(captured.primals, tensors, strict=True)
        ]
        self.read = [index for index, node in enumerate(captured.primals) if node in used]
        self.seeds = sum(name_of(node.target) in RANDOM for node in self._forward_nodes)
        self.forward = program_cache.program(object(), self._build_forward)
        self._backward: dict[tuple[fx.Node, ...], Backward] = {}

    def _build_forward(self, g: Graph) -> None:
        values = {self.captured.primals[index]: self._primal(g, index) for index in self.read}
        seeds = g.input((self.seeds, 2), np.uint32) if self.seeds else None
        unused = (g.slice(seeds, [slice(i, i + 1)]) for i in range(self.seeds))
        assertions = translate(g, self._forward_nodes, values, unused.__next__)
        self.packing = OutputPacking(g, [values[node] for node in self.results])

        # Build the backward graph once on trial, to find which forward values it reads. Only those are saved.
        self._kept_types = {
            node: (values[node].shape, values[node].dtype) for node in self._kept if node in values
        }
        trial = Graph(is_exact=g.is_exact)
        given = {node: trial.input(*spec) for node, spec in self._kept_types.items()}
        inputs = dict(given)
        inputs |= {
            self.captured.primals[i]: trial.input(*shape_and_type(self.captured.primals[i]))
            for i in self.read
        }
        for gradient in self._gradients(trial, dict(inputs), tuple(self.captured.tangents)).values():
            trial.output(gradient)
        drop_dead_nodes(trial)
        wanted = {value for node in trial.nodes for value in node.inputs.values()}
        wanted.update(output.value for output in trial.outputs)
        self.reread = [index for index in self.read if inputs[self.captured.primals[index]] in wanted]
        needed = sorted(node for node, value in given.items() if value in wanted)
        self._parts = parts_of_concatenations(needed)
        self.saved = [node for node in needed if node not in self._parts]
        for node in self.saved:
            g.output(values[node], any_layout=True)
        self.has_assertions = bool(assertions)
        if assertions:
            add_status(g, assertions)

    def backward(self, present: tuple[fx.Node, ...]) -> Backward:
        """The backward program for the case that just the results in `present` have an incoming gradient."""
        if present not in self._backward:
            built: list[Any] = []
            program = self._program_cache.program(
                object(), lambda g: built.extend(self._build_backward(g, present))
            )
            self._backward[present] = Backward(program, *built)
        return self._backward[present]

    def _build_backward(self, g: Graph, present: tuple[fx.Node, ...]) -> tuple[OutputPacking, list[int]]:
        values = {self.captured.primals[index]: self._primal(g, index) for index in self.reread}
        layouts = self.forward.outputs[len(self.packing) :][: len(self.saved)]
        for node, layout in zip(self.saved, layouts, strict=True):
            values[node] = g.cast(
                g.input(layout.shape, layout.dtype, order_of(layout)), self._kept_types[node][1]
            )
        for part, (whole, slices) in self._parts.items():
            values[part] = g.slice(values[whole], slices)
        # Rules may look at the shapes of values that they do not read.
        unread = {node: shape_and_type(node) for node in self.captured.primals} | self._kept_types
        values = {node: Value(g, *spec) for node, spec in unread.items()} | values
        gradients = self._gradients(g, values, present)
        orders = [self._orders[index] for index in gradients]
        return OutputPacking(g, list(gradients.values()), orders), list(gradients)

    def _gradients(
        self, g: Graph, values: dict[fx.Node, Any], present: tuple[fx.Node, ...]
    ) -> dict[int, Value]:
        """The gradients, by tensor index, that depend on the results in `present`.

        The others are left out: as in PyTorch, they are None and not zero.
        """
        tangents = self.captured.tangents
        for tangent in tangents.values():
            shape, dtype = shape_and_type(tangent)
            values[tangent] = g.full(shape, 0, dtype)
        values |= {tangents[result]: g.input(*shape_and_type(result)) for result in present}
        nodes = needed_for(self.captured.gradients.values(), self._kept.__contains__)
        reached = {tangents[result] for result in present}
        for node in self.captured.graph.graph.nodes:
            if not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        translate(g, nodes, values, _refuse_to_draw)
        is_all = len(present) == len(tangents)
        return {
            index: values[node]
            for index, node in self.captured.gradients.items()
            if is_all or node in reached
        }

    def _primal(self, g: Graph, index: int) -> Value:
        shape, dtype = shape_and_type(self.captured.primals[index])
        value = g.input(shape, self._types[index], self._orders[index])
        if self.captured.primals[index] in self._learned:
            g.learned.add(value)
        return g.cast(value, dtype)

    @property
    def input_layouts(self) -> Sequence[Layout]:
        return self.forward.inputs[: len(self.read)]


def _increment(update: fx.Node, primal: fx.Node) -> int:
    """The constant that the update adds, if it only increments an int64 scalar; else 0."""
    update = origin(update)
    if name_of(update.target) != "add" or shape_and_type(primal) != ((), np.int64) or update.kwargs:
        return 0
    counter, step = update.args[:2]
    return step if type(step) is int and isinstance(counter, fx.Node) and origin(counter) is primal else 0


def _with_siblings(nodes: list[fx.Node]) -> list[fx.Node]:
    """Adds the other results of operators that have several, such as a norm's statistics."""
    return sorted(
        {*nodes, *(user for node in nodes for user in node.users if user.target is operator.getitem)}
    )


def _holds_learned_weights(tensor: torch.Tensor) -> bool:
    """Whether it holds learned weights, in the sense of `is_learned`.

    Only a parameter counts: a buffer or an argument may hold a designed filter in a later call.
    """
    is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.ndim > 1 and tensor.is_floating_point()
    return is_weight and is_learned(array_of(tensor))


def _is_only_multiplied(
    node: fx.Node, used: set[fx.Node], forward: set[fx.Node], learned: set[fx.Node]
) -> bool:
    """Whether mixed precision would only ever read this float32 tensor in 16 bits, so it can be sent as such.

    That is certain only in products with learned weights, since others may have to be exact.
    """

    def is_weight(operand: fx.Node) -> bool:
        return (
            is_weight(operand.all_input_nodes[0])
            if name_of(operand.target) in _REARRANGING
            else operand in learned
        )

    def is_fine(user: fx.Node) -> bool:
        name = name_of(user.target)
        if name in _REARRANGING:
            return bool(user.users) and _is_only_multiplied(user, used, forward, learned)
        is_product = name in ("convolution", "mm", "addmm") and any(map(is_weight, user.all_input_nodes))
        is_gradient = name == "convolution_backward" or (name == "mm" and user not in forward)
        return (is_product or is_gradient) and node.meta["val"].ndim > 1

    users = [user for user in node.users if user in used]
    return shape_and_type(node)[1] == FLOAT32 and bool(users) and all(map(is_fine, users))


def _refuse_to_draw() -> NoReturn:
    raise UnsupportedError(
        "in the backward pass, where checkpointing would draw random numbers a second time"
    )
