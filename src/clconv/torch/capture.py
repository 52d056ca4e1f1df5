"""Traces a function of tensors, with its backward pass, into a functional graph of ATen operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, NoReturn
from unittest.mock import patch

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.convert_frame import compile_lock
from torch._functorch._aot_autograd import graph_compile
from torch._functorch.aot_autograd import aot_function
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .errors import NoGraphError
from .rules import DECOMPOSED, RULES, name_of
from .stand_ins import STAND_INS
from .transfers import is_dense

_DATA_FAULTS = (
    fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException, GuardOnDataDependentSymNode,
)  # fmt: skip


class Returned(NamedTuple):
    """A tensor that the function returns: an argument, one of the graph's results, or a view of either."""

    #: Counts the arguments and then the results.
    index: int  # type: ignore[assignment]
    #: For a view: its shape, its strides, and its offset from the start of that tensor.
    view: tuple[Sequence[int], Sequence[int], int] | None = None
    is_detached: bool = False


@dataclass(frozen=True)
class Captured:
    """The joint forward and backward graph of one call, as AOTAutograd traces it."""

    arguments: int
    #: One placeholder for each argument, and then any that `numbers.py` adds.
    primals: list[fx.Node]
    #: The new tensors that the function returns, or returns views of.
    results: list[fx.Node]
    #: What the function returns, with a `Returned` for each tensor.
    leaves: list[Any]
    #: The new contents of the arguments that it writes to, by their index.
    updates: dict[int, fx.Node]
    #: Those of them whose version counter is to be left alone, as after a write through `.data`. Autograd itself
    #: counts the writes that have a gradient.
    unversioned: set[int]
    #: For each result or update that has a gradient, the placeholder for its incoming gradient.
    tangents: dict[fx.Node, fx.Node]
    #: The node that computes each argument's gradient, by the argument's index.
    gradients: dict[int, fx.Node]
    graph: fx.GraphModule


class _Traced(BaseException):
    """Carries the graph out of PyTorch's compiler, which would go on to run it."""

    def __init__(self, graph: fx.GraphModule) -> None:
        self.graph = graph


class _WithStandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return STAND_INS.get(func, func)(*args, **(kwargs or {}))


def capture(
    function: Callable[..., Sequence[Any]], tensors: Sequence[torch.Tensor], *, allows_item: bool = False
) -> Captured:
    """Traces the call under the present grad mode and autocast. With `allows_item`, `.item()` gives a symbol."""
    found: dict[str, Any] = {}
    is_autocast, narrow = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")

    def flat_forward(*primals: torch.Tensor) -> list[torch.Tensor]:
        # The function works on copies, which are all returned. The tracer then sees no mutated or aliased inputs.
        copies = [primal.clone() for primal in primals]
        before = [(copy.grad_fn, copy.shape, copy.stride(), _storage_of(copy)) for copy in copies]
        with torch.autocast("cpu", narrow, is_autocast, cache_enabled=False), _WithStandIns():
            modes = _modes()
            leaves = function(*copies)
            if _modes() != modes:
                raise NoGraphError
        if [b[1:] for b in before] != [(copy.shape, copy.stride(), _storage_of(copy)) for copy in copies]:
            raise NoGraphError
        results, found["leaves"] = _without_aliases(leaves, copies, tensors)
        # Only a copy that was written to under autograd needs an incoming gradient.
        written = [c if c.grad_fn is not b[0] else c.detach() for c, b in zip(copies, before, strict=True)]
        outputs = [tensor.clone() for tensor in (*results, *written)]
        found["differentiable"] = [tensor.requires_grad for tensor in outputs]
        found["versions"] = [copy._version for copy in copies]
        return outputs

    # Tracing changes global state. Autocast is off for the backward pass, as it is in eager mode.
    with compile_lock, torch.autocast("cpu", enabled=False):
        graph = _trace(flat_forward, tensors, allows_item)
    return _described(graph, **found)


def _modes() -> tuple[Any, ...]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")


def _storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _without_aliases(
    leaves: Sequence[Any], copies: list[torch.Tensor], arguments: Sequence[torch.Tensor]
) -> tuple[list[torch.Tensor], list[Any]]:
    """The results that the graph must make, and the leaves in terms of those and the arguments.

    Leaves that share memory with an argument or with each other must go on doing so, since later code may write to one.
    """
    sources, owners = list(copies), {_storage_of(copy): index for index, copy in enumerate(copies)}
    sharing: dict[StorageWeakRef, list[torch.Tensor]] = {}
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            sharing.setdefault(_storage_of(leaf), []).append(leaf)
    for storage, members in sharing.items():
        if storage not in owners:
            first = max(members, key=lambda member: member.requires_grad)
            is_alone = all(member is first for member in members)
            owners[storage] = len(sources)
            sources.append(first if is_alone or first._base is None else first._base)

    def described(leaf: torch.Tensor) -> Returned:
        source = sources[index := owners[_storage_of(leaf)]]
        if leaf is source:
            return Returned(index)
        real = arguments[index] if index < len(arguments) else source
        is_whole = source.numel() * source.element_size() == source.untyped_storage().nbytes()
        if not (is_whole and is_dense(real) and leaf.dtype == source.dtype):
            raise NoGraphError
        view = tuple(leaf.shape), leaf.stride(), int(leaf.storage_offset())
        return Returned(index, view, is_detached=not leaf.requires_grad)

    leaves = [described(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    return sources[len(copies) :], leaves


def _trace(
    function: Callable[..., Any], tensors: Sequence[torch.Tensor], allows_item: bool
) -> fx.GraphModule:
    def leave(gm: fx.GraphModule, *_: Any, **__: Any) -> NoReturn:
        raise _Traced(gm)

    has_gradients = torch.is_grad_enabled()
    mode = fake_tensor.FakeTensorMode(shape_env=ShapeEnv() if allows_item else None)
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            with mode:
                examples = [
                    torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu").requires_grad_(
                        x.requires_grad and has_gradients
                    )
                    for x in tensors
                ]
            # That pass is for Inductor. It would compute symbols in float64 tensors, and fails on these in 2.11.
            with patch.object(graph_compile, "_apply_tensorify_python_scalars", lambda _: None):
                aot_function(function, leave, partition_fn=leave, decompositions=_decompositions())(*examples)
    except _Traced as traced:
        return traced.graph
    except _DATA_FAULTS as fault:
        raise NoGraphError from fault
    raise AssertionError("PyTorch ran the function without handing over its graph")


@cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's decompositions, which rewrite operators that have no rule here in terms of simpler ones."""
    extra = get_decompositions(
        [getattr(torch.ops.aten, name) for name in DECOMPOSED if hasattr(torch.ops.aten, name)]
    )
    found = dict(core_aten_decompositions().items()) | extra  # type: ignore[no-untyped-call]
    return {op: function for op, function in found.items() if name_of(op) not in RULES}


def _described(
    graph: fx.GraphModule, leaves: list[Any], differentiable: list[bool], versions: list[int]
) -> Captured:
    """Sorts the traced graph's inputs and outputs into a `Captured`.

    The graph takes the arguments and then the tangents. It gives the results, the copies, and then any gradients.
    """
    placeholders, count = graph.graph.find_nodes(op="placeholder"), len(versions)
    outputs = pytree.tree_leaves(graph.graph.output_node().args[0])
    made, gradients = outputs[: len(differentiable)], outputs[len(differentiable) :]
    results, copies = made[: len(made) - count], made[len(made) - count :]
    primals, tangents = placeholders[:count], placeholders[count:]
    with_gradient = [node for node, has_one in zip(made, differentiable, strict=True) if has_one]
    updates = {
        index: node
        for index, node in enumerate(copies)
        if origin(node) is not primals[index] or differentiable[len(results) + index]
    }
    return Captured(
        arguments=count,
        primals=primals,
        results=results,
        leaves=leaves,
        updates=updates,
        unversioned={
            index for index in updates if not versions[index] or differentiable[len(results) + index]
        },
        tangents=dict(zip(with_gradient, tangents, strict=True)),
        gradients={index: node for index, node in enumerate(gradients) if node is not None},
        graph=graph,
    )


def origin(node: fx.Node) -> fx.Node:
    """The node that this one merely copies."""
    while node.op == "call_function" and name_of(node.target) in ("clone", "detach", "alias"):
        node = node.all_input_nodes[0]
    return node
