"""Runs a graph that Dynamo has captured and guards.

Such a graph may have symbolic sizes. It is traced again, to ATen operators, for each set of shapes that it meets.
"""

import operator
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_symbols

from ..runtime.device import check_process
from . import function
from .arguments import MovedArguments
from .capture import capture
from .device_tensor import DeviceTensor
from .element_types import check_place, check_type
from .errors import NoGraphError
from .forms import signatures_of
from .numbers import SYMBOLS, FixedNumbersError, Numbers, evaluated
from .partition import Partition, Setting
from .runner import ModuleCall, Runner, current, within
from .versions import using_internals

#: Kept in place of a capture for a call that cannot be one graph.
_NO_GRAPH = object()


class _Specialised(NamedTuple):
    partition: Partition
    #: The graph's numbers that the programs take as inputs, and what sends them.
    changing: list[fx.Node]
    numbers: Numbers | None


class CompiledGraph:
    """What a backend returns to Dynamo. Without a runner, it takes that of the accelerated module that calls it."""

    def __init__(self, gm: fx.GraphModule, runner: Runner | None = None) -> None:
        self._gm, self._runner = gm, runner
        self._ends_in_break = getattr(getattr(gm, "compile_subgraph_reason", None), "graph_break", False)
        placeholders = gm.graph.find_nodes(op="placeholder")
        #: The place among the arguments of each tensor, and of each Python number. Dynamo passes a float in a tensor.
        self._tensors: dict[fx.Node, int] = {}
        self._numbers: dict[fx.Node, int] = {}
        for place, node in enumerate(placeholders):
            if not isinstance(_example_of(node), torch.Tensor):
                self._numbers[node] = place
            elif node.users and all(user.target == "item" for user in node.users):
                self._numbers |= dict.fromkeys(node.users, place)
            else:
                self._tensors[node] = place
        #: Tensors that the graph holds itself.
        attributes = {
            node: operator.attrgetter(node.target)(gm) for node in gm.graph.find_nodes(op="get_attr")
        }
        self._held = {node: value for node, value in attributes.items() if isinstance(value, torch.Tensor)}
        sizes = free_symbols([_example_of(node).shape for node in self._tensors])
        #: The numbers that may change without a new capture. One that proves to decide a shape leaves this list.
        self._changing = [node for node in self._numbers if _is_free(_example_of(node), sizes)]
        #: The outputs that depend on numbers alone, by their place.
        outputs: Any = gm.graph.output_node().args[0]
        self._host_outputs = {place: node for place, node in enumerate(outputs) if self._is_on_host(node)}

    def __call__(self, *args: Any) -> Any:
        tensors = [args[place] for place in self._tensors.values()] + list(self._held.values())
        # DistributedDataParallel's splitter asks for shapes.
        if tensors and isinstance(tensors[0], FakeTensor):
            return self._gm(*args)
        call = self._call_for(tensors)
        runner = call.runner
        check_process(runner.options.device)  # after a fork, a lock may be held for ever
        numbers = {node: _number(args[place]) for node, place in self._numbers.items()}
        call.graphs += 1
        with torch._C.DisableTorchFunctionSubclass():
            if (found := runner.found(self._key(call, tensors, numbers), call.graphs)) is None:
                found = self._specialised(call, tensors, numbers) or _NO_GRAPH
                runner.remember(self._key(call, tensors, numbers), found)  # some numbers may be fixed now
            if found is _NO_GRAPH or function.writes_to_shared_memory(found.partition, tensors):
                return self._one_at_a_time(call, args)
            if found.numbers:
                values = [numbers[node] for node in found.changing]
                tensors += _as_tensors(values) + found.numbers.tensors(values)
            leaves = function.run(found.partition, tensors)
        for place, node in self._host_outputs.items():
            leaves[place] = evaluated(node, numbers)
        return tuple(leaves)

    def _key(self, call: ModuleCall, tensors: list[torch.Tensor], numbers: dict[fx.Node, Any]) -> Hashable:
        fixed = [repr(value) for node, value in numbers.items() if node not in self._changing]
        return (
            self,
            call.is_resident,
            call.is_broken,
            torch.is_grad_enabled(),
            len(self._changing),
            *fixed,
            *signatures_of(tensors),
        )

    def _call_for(self, tensors: Sequence[torch.Tensor]) -> ModuleCall:
        if self._runner is None:
            assert current.call
            return current.call
        is_resident = any(type(x) is DeviceTensor and isinstance(x, nn.Parameter) for x in tensors)
        return ModuleCall(self._runner, is_resident, is_broken=self._ends_in_break)

    def _is_on_host(self, node: Any) -> bool:
        """Whether it is a number computed from numbers, or one that Dynamo wraps in a tensor to return it."""
        if not isinstance(node, fx.Node) or node in self._numbers:
            return isinstance(node, fx.Node)
        is_wrapped = node.target is torch.scalar_tensor and [user.op for user in node.users] == ["output"]
        is_number = is_wrapped or isinstance(_example_of(node), SYMBOLS)
        return is_number and node.op != "placeholder" and all(map(self._is_on_host, node.all_input_nodes))

    def _specialised(
        self, call: ModuleCall, tensors: list[torch.Tensor], numbers: dict[fx.Node, Any]
    ) -> _Specialised | None:
        """None if the call cannot be one graph."""
        runner = call.runner
        for node, tensor in zip((*self._tensors, *self._held), tensors, strict=True):
            check_place(_name_of(node), tensor)
            if not runner.allows_fallback:
                check_type(_name_of(node), tensor)
        keeps_results = call.is_resident or call.is_broken
        setting = Setting(
            runner.program_cache, runner.options.dtype, keeps_results, call.is_broken, runner.on_missing
        )
        with using_internals():
            while changing := self._changing:
                values = [numbers[node] for node in changing]
                arguments = tensors + _as_tensors(values)
                try:
                    captured = capture(
                        partial(self._interpret, numbers, changing), arguments, allows_item=True
                    )
                    sender = Numbers(captured, len(tensors))
                except FixedNumbersError as fault:
                    self._changing = [
                        n for i, n in enumerate(changing, len(tensors)) if i not in fault.indices
                    ]
                except (NoGraphError, RuntimeError, TypeError):  # an operator insists on a plain number
                    self._changing = []
                else:
                    try:
                        partition = Partition(captured, arguments + sender.tensors(values), setting)
                    except NoGraphError:
                        return None
                    return _Specialised(partition, changing, sender)
            try:
                captured = capture(partial(self._interpret, numbers, []), tensors)
                return _Specialised(Partition(captured, tensors, setting), [], None)
            except NoGraphError:
                return None

    def _interpret(
        self, numbers: dict[fx.Node, Any], changing: list[fx.Node], *arguments: torch.Tensor
    ) -> list[Any]:
        count = len(self._tensors) + len(self._held)
        known: dict[fx.Node, Any] = dict.fromkeys(self._gm.graph.find_nodes(op="placeholder")) | numbers
        known |= zip((*self._tensors, *self._held), arguments[:count], strict=True)
        known |= {node: tensor.item() for node, tensor in zip(changing, arguments[count:], strict=True)}
        interpreter = fx.Interpreter(self._gm)
        interpreter.extra_traceback = False
        outputs = interpreter.run(initial_env=known, enable_io_processing=False)
        leaves = [None if place in self._host_outputs else leaf for place, leaf in enumerate(outputs)]
        if any(isinstance(leaf, SYMBOLS) for leaf in leaves):
            raise NoGraphError
        return leaves

    def _one_at_a_time(self, call: ModuleCall, args: Any) -> Any:
        moved = MovedArguments(call.runner.options.device)
        try:
            with within(call):
                return self._gm(*moved.to_device(args))
        finally:
            moved.restore()


def _example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _name_of(node: fx.Node) -> str:
    """The name of a parameter or a buffer, from Dynamo's name for its placeholder."""
    _, is_attribute, name = node.name.replace("_buffers_", "_parameters_").rpartition("_parameters_")
    return name.rstrip("_") if is_attribute else "an input"


def _is_free(example: Any, sizes: Any) -> bool:
    symbols = free_symbols(example) if isinstance(example, torch.SymInt | torch.SymFloat) else None
    return bool(symbols) and not symbols & sizes


def _number(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def _as_tensors(numbers: Sequence[float]) -> list[torch.Tensor]:
    return [
        torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else torch.int64, device="cpu")
        for x in numbers
    ]
