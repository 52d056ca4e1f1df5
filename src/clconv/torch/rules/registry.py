"""The table of rules. A rule translates one ATen operator into the graph engine's nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import fx

from ...core.layout import DType, Shape
from ...graph import Graph, Value
from ..element_types import numpy_type

#: It takes a `Site`, and then the operator's own arguments with a `Value` for each tensor.
Rule = TypeVar("Rule", bound=Callable[..., Any])

#: By the operator's name, for all its overloads. A rule raises `UnsupportedError` with the end of a sentence.
RULES: dict[str, Callable[..., Any]] = {}


class Site(NamedTuple):
    """A rule's context: the graph being built, and the captured node being translated."""

    g: Graph
    node: fx.Node
    #: Gives a seed of two words that no other operator or run has.
    draw: Callable[[], Value]
    #: Takes bools and an error, which is raised when results are next read unless all of them are true.
    require: Callable[[Value, Exception], None]

    @property
    def _example(self) -> Any:
        example = self.node.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def shape(self) -> Shape:
        """The shape of the result, or of the first of several."""
        return tuple(self._example.shape)

    @property
    def dtype(self) -> DType:
        return numpy_type(self._example.dtype)


def converted(g: Graph, x: Any, dtype: DType) -> Value:
    """A value or a Python number in this type. A whole number that it cannot hold wraps round, as in PyTorch."""
    if isinstance(x, Value):
        return g.cast(x, dtype)
    with np.errstate(over="ignore"):
        return g.constant(np.asarray(x).astype(dtype))


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def name_of(target: Any) -> str:
    """An operator's name without its overload, and without its namespace if that is PyTorch's or ours."""
    namespace, _, name = str(getattr(target, "overloadpacket", "")).partition(".")
    return name if namespace in ("aten", "clconv") else f"{namespace}:{name}" if name else ""
