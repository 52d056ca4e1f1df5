"""Partitions a captured graph into its forward and backward passes, and builds the engine's program for each."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn

from ..core.element_types import FLOAT32, STORAGE_ONLY
from ..core.layout import DType, Shape
from ..graph import Graph, Program, ProgramCache, Value
from ..graph.ir import order_of
from ..graph.passes.exactness import is_learned
from ..graph.passes.tidy import drop_dead_nodes
from ..runtime.device import memory_of
from .arenas import Arenas
from .assertions import add_status
from .capture import Captured, origin
from .checkpointing import inside_regions, just_in_time
from .device_tensor import DeviceTensor, host_view
from .element_types import TYPES, array_of, numpy_type
from .errors import NoGraphError
from .rules import RANDOM, name_of
from .saved import parts_of_concatenations, recompute_norms, worth_keeping
from .transfers import SMALL_BYTES, Inputs, Output, Outputs, is_on, order_in_memory
from .translation import needed_for, shape_and_type, translate

_REARRANGING = "clone", "detach", "alias", "t", "permute", "transpose"
#: Small saved values share buffers of this size. The pool can give those to passes of any shape.
_SAVED_BUFFER_BYTES = 2**25


class Setting(NamedTuple):
    """What a partition is built for, beside its graph and its tensors."""

    program_cache: ProgramCache
    #: The type in which float32 runs.
    run_type: DType
    #: Whether results stay on the device.
    keeps_results: bool
    #: Whether another graph of the same call may read the results.
    is_continued: bool
    #: Gets the operators that have no kernel, before anything is compiled. Unless it raises, they run in PyTorch.
    on_missing: Callable[[set[str]], None]


class Backward(NamedTuple):
    program: Program
    tangents: Inputs
    gradients: Outputs
    #: The indices of the tensors whose gradients the program gives.
    targets: list[int]


class Partition:
    """The forward and backward programs for one capture.

    `read` and `reread` are indices into the call's tensors. The forward program takes the tensors in `read`, and then
    any random seeds. It gives `results`, and then `saved`: the activations that the backward pass needs.

    A backward program takes the tensors in `reread`, any seeds, `saved`, and then the gradients of some results.
    """

    def __init__(self, captured: Captured, tensors: Sequence[torch.Tensor], setting: Setting) -> None:
        self.captured, self._setting, device = captured, setting, setting.program_cache.device
        if any(node.meta["val"].dtype not in TYPES for node in (*captured.primals, *captured.results)):
            raise NoGraphError
        recompute_norms(captured.graph.graph)
        self._orders = [order_in_memory(tensor) for tensor in tensors]
        self._is_resident = [is_on(device, tensor) for tensor in tensors]
        self.parameters = {index for index, tensor in enumerate(tensors) if isinstance(tensor, nn.Parameter)}
        #: The increment of each counter, such as batch norm's `num_batches_tracked`. The host adds it, to save a
        #: launch.
        self.counters = {
            index: step
            for index, node in captured.updates.items()
            if not self._is_resident[index] and (step := _increment(node, captured.primals[index]))
        }
        #: The indices of the tensors whose new contents follow the function's own results.
        self.updated = [index for index in captured.updates if index not in self.counters]
        self.updated.sort(key=lambda index: captured.updates[index] not in captured.tangents)
        self.results = captured.results + [captured.updates[index] for index in self.updated]
        #: How many of the results autograd sees. The rest are updates without a gradient.
        self.visible = len(captured.results) + sum(
            captured.updates[i] in captured.tangents for i in self.updated
        )

        self._forward_nodes = _with_siblings(needed_for(self.results))
        forward, kept = set(self._forward_nodes), worth_keeping(self._forward_nodes)
        self._kept = kept - inside_regions(self._forward_nodes, kept) | set(
            filter(_is_drawn_on_host, forward)
        )
        self._backward_nodes = just_in_time(
            needed_for(captured.gradients.values(), self._kept.__contains__), forward, self._kept
        )
        used = forward.union(self._backward_nodes)
        self.read = [index for index, node in enumerate(captured.primals) if node in used]
        self._learned = {
            captured.primals[index] for index in self.read if _holds_learned_weights(tensors[index])
        }
        self._types = [
            numpy_type(tensor.dtype) if is_resident else self._sent_type(node, used, forward)
            for node, tensor, is_resident in zip(captured.primals, tensors, self._is_resident, strict=True)
        ]
        #: For each random operator, the row of the seeds that it takes in either pass.
        self.seeds = {
            node: row for row, node in enumerate(n for n in sorted(used) if name_of(n.target) in RANDOM)
        }
        self.forward = self._program(self._build_forward)
        self.inputs = Inputs(
            [tensors[index] for index in self.read],
            self.forward.inputs[: len(self.read)],
            device,
            borrowable=[index in self.parameters and index not in captured.updates for index in self.read],
        )
        self.saved_layouts = self.forward.outputs[len(self.outputs) :][: len(self.saved)]
        self.saved_memory = Arenas(
            [layout.nbytes for layout in self.saved_layouts], device, _SAVED_BUFFER_BYTES
        )
        self._backward: dict[Any, Backward] = {}
        if captured.gradients:
            memory_of(device).steady_users.add(self)

    def _program(self, build: Callable[[Graph], object]) -> Program:
        build(g := self._setting.program_cache.graph())
        program = self._setting.program_cache.compiled(g)
        assert isinstance(program, Program)
        return program

    def _build_forward(self, g: Graph) -> None:
        captured, setting = self.captured, self._setting
        values = {captured.primals[index]: self._primal(g, index) for index in self.read}
        assertions, missing = translate(g, self._forward_nodes, values, self._seed_input(g))
        outputs = [Output(values[node], node.meta["val"], setting.keeps_results) for node in captured.results]
        for index in self.updated:
            value, like = values[captured.updates[index]], captured.primals[index].meta["val"]
            outputs.append(
                Output(value, like, self._is_resident[index], is_pooled=value.nbytes <= SMALL_BYTES)
            )
        self.outputs = Outputs(g, outputs, setting.program_cache.device)
        if setting.is_continued:
            g.watched.update(output.value for output in outputs)

        # Build the backward graph once on trial, to find which forward values it reads. Only those are saved.
        self._kept_types = {
            node: (values[node].shape, values[node].dtype) for node in self._kept if node in values
        }
        trial = Graph(is_exact=g.is_exact)
        given = {node: trial.input(*spec) for node, spec in self._kept_types.items()}
        inputs = given | {
            captured.primals[i]: trial.input(*shape_and_type(captured.primals[i])) for i in self.read
        }
        gradients, missing_later = self._gradients(trial, dict(inputs), tuple(captured.tangents))
        if missing | missing_later:
            setting.on_missing(missing | missing_later)
        for gradient in gradients.values():
            trial.output(gradient)
        drop_dead_nodes(trial)
        wanted = {value for node in trial.nodes for value in node.inputs.values()}
        wanted.update(output.value for output in trial.outputs)
        self.reread = [index for index in self.read if inputs[captured.primals[index]] in wanted]
        needed = sorted(node for node, value in given.items() if value in wanted)
        self._parts = parts_of_concatenations(needed)
        self.saved = [node for node in needed if node not in self._parts]
        for node in self.saved:
            g.output(values[node], any_layout=True)
        self.has_assertions = bool(assertions)
        if assertions:
            add_status(g, assertions)

    def backward(self, given: dict[fx.Node, torch.Tensor]) -> Backward:
        """The backward program for the case that just these results have an incoming gradient."""
        device, tangents = self.forward.device, list(given.values())
        key = tuple((node, is_on(device, x) and x.stride()) for node, x in given.items())
        if key not in self._backward:
            built: list[Any] = []
            program = self._program(lambda g: built.extend(self._build_backward(g, tuple(given))))
            layouts = program.inputs[len(program.inputs) - len(given) :]
            self._backward[key] = Backward(
                program, Inputs(tangents, layouts, device, [False] * len(given)), *built
            )
        return self._backward[key]

    def _build_backward(self, g: Graph, present: tuple[fx.Node, ...]) -> tuple[Outputs, list[int]]:
        primals = self.captured.primals
        values = {primals[index]: self._primal(g, index) for index in self.reread}
        seed_for = self._seed_input(g)
        for node, layout in zip(self.saved, self.saved_layouts, strict=True):
            values[node] = g.cast(
                g.input(layout.shape, layout.dtype, order_of(layout)), self._kept_types[node][1]
            )
        for part, (whole, slices) in self._parts.items():
            values[part] = g.slice(values[whole], slices)
        # Rules may look at the shapes of values that they do not read.
        unread = {node: shape_and_type(node) for node in primals} | self._kept_types
        values = {node: Value(g, *spec) for node, spec in unread.items()} | values
        gradients, _ = self._gradients(g, values, present, seed_for)
        outputs = [
            Output(value, primals[index].meta["val"], self._is_resident[index], index in self.parameters)
            for index, value in gradients.items()
        ]
        return Outputs(g, outputs, self.forward.device), list(gradients)

    def _gradients(
        self,
        g: Graph,
        values: dict[fx.Node, Any],
        present: tuple[fx.Node, ...],
        seed_for: Callable[[fx.Node], Value] | None = None,
    ) -> tuple[dict[int, Value], set[str]]:
        """The gradients, by tensor index, that depend on the results in `present`, and the missing operators.

        The others are left out: as in PyTorch, they are None and not zero.
        """
        tangents, seed_for = self.captured.tangents, seed_for or self._seed_input(g)
        for tangent in tangents.values():
            shape, dtype = shape_and_type(tangent)
            values[tangent] = g.full(shape, 0, dtype)
        for result in present:
            values[tangents[result]] = g.input(*shape_and_type(result), order_in_memory(result.meta["val"]))
        reached = {tangents[result] for result in present}
        for node in self.captured.graph.graph.nodes:
            if not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        # The forward pass has asserted all that the backward pass would.
        _, missing = translate(g, self._backward_nodes, values, seed_for)
        is_all = len(present) == len(tangents)
        gradients = self.captured.gradients.items()
        return {index: values[node] for index, node in gradients if is_all or node in reached}, missing

    def _seed_input(self, g: Graph) -> Callable[[fx.Node], Value]:
        """Makes the seeds the graph's next input, if there are any."""
        seeds = g.input((len(self.seeds), 2), np.uint32) if self.seeds else None
        return lambda node: g.slice(seeds, [slice(self.seeds[node], self.seeds[node] + 1)])

    def _primal(self, g: Graph, index: int) -> Value:
        shape, dtype = shape_and_type(self.captured.primals[index])
        order: Shape = self._orders[index]
        value = g.input(shape, self._types[index], order)
        if self.captured.primals[index] in self._learned:
            g.learned.add(value)
        return g.cast(value, dtype)

    def _sent_type(self, node: fx.Node, used: set[fx.Node], forward: set[fx.Node]) -> DType:
        """The type in which a host tensor is sent: 16 bits, if mixed precision would only ever read it so."""
        run_type, own = self._setting.run_type, shape_and_type(node)[1]
        if run_type != FLOAT32 and _is_only_multiplied(node, used, forward, self._learned):
            return run_type
        casts = _types_read(node, used)
        cast = casts.pop() if own == FLOAT32 and len(casts) == 1 else None
        return cast if cast is not None and cast in STORAGE_ONLY else own


def _increment(update: fx.Node, primal: fx.Node) -> int:
    """The constant that the update adds to an int64 scalar, or 0 if it does anything else."""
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


def _is_drawn_on_host(node: fx.Node) -> bool:
    """Whether it is a random tensor that PyTorch draws, and that the backward pass therefore cannot draw again."""
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    is_random = torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ())
    has_seed = name_of(source.target) in RANDOM and source.kwargs.get("generator") is None
    is_attention = "attention" in name_of(source.target)  # it has the tag for its dropout
    return is_random and not has_seed and not is_attention and isinstance(node.meta["val"], torch.Tensor)


def _holds_learned_weights(tensor: torch.Tensor) -> bool:
    """Whether it holds learned weights, in the sense of `is_learned`.

    Only a parameter counts: a buffer or an argument may hold a designed filter in a later call.
    """
    is_weight = isinstance(tensor, nn.Parameter) and tensor.ndim > 1 and tensor.is_floating_point()
    return is_weight and is_learned(
        array_of(host_view(tensor) if isinstance(tensor, DeviceTensor) else tensor)
    )


def _types_read(node: fx.Node, used: set[fx.Node]) -> set[DType | None]:
    """The types to which its readers cast it, as under autocast, with None for any other reader."""
    found: set[DType | None] = set() if node.users else {None}
    for user in used.intersection(node.users):
        if name_of(user.target) == "clone":
            found |= _types_read(user, used) or {None}
        else:
            is_cast = name_of(user.target) == "_to_copy" and user.meta["val"].dtype in TYPES
            found.add(shape_and_type(user)[1] if is_cast else None)
    return found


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
