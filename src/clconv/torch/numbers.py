"""Python numbers that change from call to call, such as a diffusion timestep. They become inputs of the programs.

Each is traced as a symbol. The host does the arithmetic among them, in Python's precision, and sends the results that
operators read.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from .capture import Captured, origin
from .errors import NoGraphError
from .rules import name_of
from .translation import needed_for

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
#: The operators whose rules take a value without axes wherever PyTorch takes a number.
_TAKE_VALUES = frozenset(
    {"add", "sub", "mul", "div", "pow", "remainder", "fmod", "floor_divide", "eq", "ne", "lt", "le", "gt", "ge",
     "where", "clamp", "clamp_min", "clamp_max", "full", "full_like", "new_full", "fill", "scalar_tensor"}
)  # fmt: skip


class FixedNumbersError(Exception):
    """Some numbers decide a shape, or something else that a program fixes."""

    def __init__(self, indices: Iterable[int]) -> None:
        #: Their places among the captured function's arguments.
        self.indices = set(indices)


def evaluated(node: fx.Node, known: Mapping[fx.Node, Any]) -> Any:
    """The value of a node that only computes with the `known` numbers."""
    if node in known:
        return known[node]
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda operand: evaluated(operand, known))
    if node.op == "call_method":
        return getattr(args[0], str(node.target))(*args[1:], **kwargs)
    return node.target(*args, **kwargs)  # type: ignore[operator]


class Numbers:
    """Rewrites a captured graph whose arguments from `first` on are numbers, as tensors that it reads by `.item()`.

    Each symbol that an operator reads gets a placeholder of its own, at the end of `captured.primals`.
    """

    def __init__(self, captured: Captured, first: int) -> None:
        graph, primals = captured.graph.graph, captured.primals
        nodes = needed_for([*captured.results, *captured.updates.values(), *captured.gradients.values()])
        reads = [node for node in graph.nodes if name_of(node.target) == "_local_scalar_dense"]
        sources = {node: origin(node.all_input_nodes[0]) for node in reads}
        if not set(sources.values()) <= set(primals[first:]):
            raise NoGraphError
        #: For each `.item()`, which of the numbers it gives.
        self._reads = {node: primals.index(source) - first for node, source in sources.items()}
        #: For each new placeholder, the symbol that it stands for, and its type.
        self._sent: list[tuple[fx.Node, torch.dtype]] = []

        operators = [node for node in nodes if not _is_symbol(node)]
        fixed: set[Any] = set()
        for node in operators:
            symbols = [operand.meta["val"] for operand in node.all_input_nodes if _is_symbol(operand)]
            fixed.update(free_symbols(symbols) if name_of(node.target) not in _TAKE_VALUES else ())
            fixed.update(
                free_symbols(node.meta["val"]) if isinstance(node.meta.get("val"), torch.Tensor) else ()
            )
        if fixed:
            reads = [node for node in reads if free_symbols(node.meta["val"]) & fixed]
            raise FixedNumbersError(first + self._reads[node] for node in reads) if reads else NoGraphError
        placeholders: dict[tuple[fx.Node, torch.dtype], fx.Node] = {}
        for node in operators:
            for symbol in filter(_is_symbol, node.all_input_nodes):
                if (key := (symbol, _type_for(symbol, node))) not in placeholders:
                    with graph.inserting_before(primals[0]):
                        placeholders[key] = graph.placeholder(f"number_{len(placeholders)}")
                    placeholders[key].meta["val"] = primals[0].meta["val"].new_empty((), dtype=key[1])
                node.replace_input_with(symbol, placeholders[key])
        self._sent = list(placeholders)
        primals += placeholders.values()

    def tensors(self, numbers: Sequence[float]) -> list[torch.Tensor]:
        """The arguments for the new placeholders."""
        known = {node: numbers[index] for node, index in self._reads.items()}
        return [torch.tensor(evaluated(node, known), dtype=dtype, device="cpu") for node, dtype in self._sent]


def _is_symbol(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), SYMBOLS)


def _type_for(symbol: fx.Node, reader: fx.Node) -> torch.dtype:
    """As in PyTorch's kernels, a real number is a float32 unless it meets a float64."""
    if not isinstance(symbol.meta["val"], torch.SymFloat):
        return torch.int64
    examples = (node.meta["val"] for node in (reader, *reader.all_input_nodes))
    return (
        torch.float64 if any(getattr(x, "dtype", None) == torch.float64 for x in examples) else torch.float32
    )
