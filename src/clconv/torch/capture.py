"""Traces one call of a module, with its backward pass, into a graph of ATen operators."""

import pickle
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import fx, nn
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._functorch.aot_autograd import aot_function
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .errors import cannot_capture
from .guards import Guards, guards_of, modules_of
from .rules import DECOMPOSED, RULES, name_of
from .stand_ins import STAND_INS

#: Tracing swaps a module's tensors for fake ones, so no other thread may look at it meanwhile.
LOCK = threading.RLock()
_thread = threading.local()

_READS_DATA = {
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__array__",
    "item",
    "tolist",
    "numpy",
    "is_nonzero",
}
_HOOKS = {"register_hook", "retain_grad"}
_DIFFERENTIATES = {torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward}
_DATA_FAULTS = (
    fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException, GuardOnDataDependentSymNode,
)  # fmt: skip
_BRANCH = "a captured graph cannot branch on data, nor take shapes or Python numbers from it"


@dataclass(frozen=True)
class ModuleCall:
    """A module's tensors and a call's arguments, with each distinct tensor once."""

    guards: Guards
    leaves: list[Any]
    structure: pytree.TreeSpec
    tensors: list[torch.Tensor]
    #: The index in `tensors` of each, by its id.
    indices: dict[int, int]

    @classmethod
    def of(cls, module: nn.Module, args: Any, kwargs: Any) -> "ModuleCall":
        guards, (leaves, structure) = guards_of(module), pytree.tree_flatten((args, kwargs))
        every = *guards.tensors.values(), *(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))
        distinct = {id(tensor): tensor for tensor in every}
        return cls(
            guards, leaves, structure, list(distinct.values()), {key: i for i, key in enumerate(distinct)}
        )


@dataclass(frozen=True)
class Captured:
    """The joint forward and backward graph of one call, as AOTAutograd traces it."""

    #: One placeholder for each of the call's tensors.
    primals: list[fx.Node]
    #: What the module returns: its leaves, with a node for each tensor, and their structure.
    leaves: list[Any]
    structure: pytree.TreeSpec
    #: The new contents of the tensors that it writes to, by their index.
    updates: dict[int, fx.Node]
    #: For each result or update that has a gradient, the placeholder for its incoming gradient.
    tangents: dict[fx.Node, fx.Node]
    #: The node that computes each tensor's gradient, by the tensor's index.
    gradients: dict[int, fx.Node]
    graph: fx.GraphModule


class _Traced(BaseException):
    """Carries the graph out of PyTorch's compiler, which would go on to run it."""

    def __init__(self, graph: fx.GraphModule) -> None:
        self.graph = graph


class _CaptureMode(TorchFunctionMode):
    """Refuses Python side effects, which would happen only once while tracing, and swaps in `STAND_INS`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS_DATA:
            raise cannot_capture(f"its forward reads a tensor's values (by {name}), and {_BRANCH}")
        if name in _HOOKS:
            raise cannot_capture(f"its forward calls {name}, and hooks cannot run inside a captured graph")
        if str(getattr(func, "__module__", "")).startswith("torch.distributed") or "c10d" in str(func):
            raise cannot_capture(
                f"its forward talks to other processes (by {name}), which a captured graph cannot"
            )
        if func in _DIFFERENTIATES:
            raise cannot_capture("its forward takes a gradient, and double backward cannot be captured")
        if name == "__set__" and getattr(func.__self__, "__name__", "") == "data":
            raise cannot_capture(
                "its forward assigns to a tensor's .data, which a captured graph cannot repeat"
            )
        return STAND_INS.get(func, func)(*args, **(kwargs or {}))


def is_capturing() -> bool:
    return getattr(_thread, "is_capturing", False)


def capture(module: nn.Module, call: ModuleCall) -> Captured:
    """Traces the call. The caller must hold `LOCK`."""
    returned: dict[str, Any] = {}

    def flat_forward(*primals: torch.Tensor) -> list[torch.Tensor]:
        # The module works on copies, which are all returned. The tracer then sees no mutated or aliased inputs.
        copies = [primal.clone() for primal in primals]
        state = {name: copies[call.indices[id(tensor)]] for name, tensor in call.guards.tensors.items()}
        leaves = [copies[call.indices[id(x)]] if isinstance(x, torch.Tensor) else x for x in call.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, call.structure)
        with _holding(module, state), _CaptureMode():
            result = module(*args, **kwargs)
            after = guards_of(module).tensors
        _take_assignments(call, state, after, copies)
        returned["leaves"], returned["structure"] = pytree.tree_flatten(result)
        results = [leaf for leaf in returned["leaves"] if isinstance(leaf, torch.Tensor)]
        outputs = [tensor.clone() for tensor in (*results, *copies)]
        returned["differentiable"] = [tensor.requires_grad for tensor in outputs]
        # A copy that was never written to needs no incoming gradient.
        for index, copy in enumerate(copies, len(results)):
            if copy.requires_grad and not copy._version:
                outputs[index], returned["differentiable"][index] = outputs[index].detach(), False
        return outputs

    with _no_other_randomness():
        graph = _trace(flat_forward, call.tensors)
    return _described(graph, call, **returned)


def _trace(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> fx.GraphModule:
    def leave(gm: fx.GraphModule, *_: Any, **__: Any) -> NoReturn:
        raise _Traced(gm)

    has_gradients = torch.is_grad_enabled()
    try:
        _thread.is_capturing = True
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            examples = [
                torch.empty(x.shape, dtype=x.dtype, requires_grad=x.requires_grad and has_gradients)
                for x in tensors
            ]
            aot_function(function, leave, partition_fn=leave, decompositions=_decompositions())(*examples)
    except _Traced as traced:
        return traced.graph
    except _DATA_FAULTS as fault:
        raise cannot_capture(
            f"{getattr(fault, 'func', 'an operator')} depends on values, and {_BRANCH}"
        ) from None
    except AssertionError as fault:
        if "FakeTensor" not in str(fault):
            raise
        raise cannot_capture(
            "its forward uses a tensor that is neither an argument nor an attribute of a module, whose changes "
            "would go unseen; pass it in, or register it as a buffer"
        ) from None
    finally:
        _thread.is_capturing = False
    raise AssertionError("PyTorch ran the module without handing over its graph")


@cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's decompositions, which rewrite operators that have no rule here in terms of simpler ones."""
    extra = get_decompositions(
        [getattr(torch.ops.aten, name) for name in DECOMPOSED if hasattr(torch.ops.aten, name)]
    )
    found = dict(core_aten_decompositions().items()) | extra  # type: ignore[no-untyped-call]
    return {op: function for op, function in found.items() if name_of(op) not in RULES}


@contextmanager
def _holding(root: nn.Module, state: dict[str, torch.Tensor]) -> Iterator[None]:
    """Gives the module these tensors for a while. Afterwards every attribute is as it was."""
    kept = []
    try:
        for prefix, module in modules_of(root):
            for table in vars(module), module._parameters, module._buffers:
                kept.append((table, dict(table)))
                table.update({name: state[prefix + name] for name in table if prefix + name in state})  # type: ignore[misc]
            if (
                isinstance(module, _BatchNorm)
                and module.momentum is None
                and module.training
                and module.track_running_stats
            ):
                vars(module).update(momentum=1.0, forward=partial(_averaging_forward, module))
        before = guards_of(root).modules
        yield
        for (prefix, _, old), (_, _, new) in zip(before, guards_of(root).modules, strict=False):
            if old != new:
                names = ", ".join(sorted({prefix + name for name, _ in old ^ new}))  # type: ignore[operator]
                raise cannot_capture(
                    f"its forward changes {names}, or a variable named there, and a captured graph runs no Python"
                )
    finally:
        for table, contents in reversed(kept):
            table.clear()
            table.update(contents)


def _averaging_forward(norm: Any, x: torch.Tensor) -> Any:
    """Batch norm with `momentum=None`, in tensor operations. PyTorch's own reads its counter as a Python number."""
    earlier = {name: getattr(norm, name).clone() for name in ("running_mean", "running_var")}
    result = type(norm).forward(norm, x)
    for name, mean in earlier.items():
        setattr(norm, name, mean + (getattr(norm, name) - mean) / norm.num_batches_tracked)
    return result


def _take_assignments(
    call: ModuleCall,
    before: dict[str, torch.Tensor],
    after: dict[str, torch.Tensor],
    copies: list[torch.Tensor],
) -> None:
    """Treats an assignment to a buffer, `self.x = new`, as an in-place write, by putting `new` among `copies`."""
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        if old is new:
            continue
        if (
            old is None
            or new is None
            or new.requires_grad
            or (old.shape, old.dtype) != (new.shape, new.dtype)
        ):
            raise cannot_capture(
                f"its forward keeps a new tensor in {name}, and a captured graph runs no Python"
            )
        copies[call.indices[id(call.guards.tensors[name])]] = new


@contextmanager
def _no_other_randomness() -> Iterator[None]:
    def generators() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = generators()
    yield
    if generators() != before:
        raise cannot_capture(
            "its forward draws from Python's or NumPy's random numbers, which a captured graph would freeze; "
            "draw from torch.rand"
        )


def _described(
    graph: fx.GraphModule,
    call: ModuleCall,
    leaves: list[Any],
    structure: pytree.TreeSpec,
    differentiable: list[bool],
) -> Captured:
    """Sorts the traced graph's inputs and outputs into a `Captured`.

    The graph takes the tensors and then the tangents. It gives the results, the copies, and then any gradients.
    """
    placeholders, count = graph.graph.find_nodes(op="placeholder"), len(call.tensors)
    outputs = pytree.tree_leaves(graph.graph.output_node().args[0])
    made, gradients = outputs[: len(differentiable)], outputs[len(differentiable) :]
    results, copies = iter(made), made[len(made) - count :]
    for leaf in leaves:
        if not isinstance(leaf, torch.Tensor | int | float | str | None):
            raise cannot_capture(
                f"its forward returns a {type(leaf).__name__}; return tensors, or tuples, lists or dicts of them"
            )
    primals, tangents = placeholders[:count], placeholders[count:]
    updates = {index: node for index, node in enumerate(copies) if origin(node) is not primals[index]}
    for index in updates:
        if (
            isinstance(call.tensors[index], nn.Parameter)
            or updates[index].meta["val"].shape != call.tensors[index].shape
        ):
            raise cannot_capture("its forward writes to a parameter, or reshapes a tensor in place")
    with_gradient = [node for node, has_one in zip(made, differentiable, strict=True) if has_one]
    return Captured(
        primals=primals,
        leaves=[next(results) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves],
        structure=structure,
        updates=updates,
        tangents=dict(zip(with_gradient, tangents, strict=True)),
        gradients={index: node for index, node in enumerate(gradients) if node is not None},
        graph=graph,
    )


def origin(node: fx.Node) -> fx.Node:
    """The node that this one merely copies."""
    while node.op == "call_function" and name_of(node.target) in ("clone", "detach", "alias"):
        node = node.all_input_nodes[0]
    return node
