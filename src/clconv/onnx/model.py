"""A checked model as plain data, which can be pickled, and translated for any input shapes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..core.layout import Array, DType, Shape
from .metadata import ModelMetadata, NodeArg

#: No model's name holds this, so the names that start with it are free.
OWN_PREFIX = "\0"


@dataclass(eq=False)
class Node:
    operator: str
    #: Its name, or else that of its first output.
    label: str
    #: An empty name stands for one that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    #: For an If: what runs when the condition is false, and when it is true. For a Loop or a Scan: its body.
    branches: tuple["Body", ...] = ()

    def __str__(self) -> str:
        return f"the {self.operator} node {self.label!r}"

    def reads(self) -> Iterator[str]:
        """Its inputs, and what its branches take from outside."""
        yield from filter(None, self.inputs)
        for body in self.branches:
            yield from body.captures()


@dataclass
class Body:
    """Nodes in an order in which they can run."""

    nodes: list[Node]
    constants: dict[str, Array]
    outputs: tuple[str, ...]
    #: Those of a loop's body.
    inputs: tuple[str, ...] = ()
    #: What a loop's body declares of each output, with 0 for a free length.
    output_types: tuple[tuple[DType, Shape], ...] = ()

    def captures(self) -> Iterator[str]:
        """What it takes from outside."""
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        used = [*self.outputs, *(name for node in self.nodes for name in node.reads())]
        return (name for name in dict.fromkeys(used) if name not in own)


@dataclass(frozen=True)
class Input:
    described: NodeArg
    dtype: DType
    #: False where the model does not even say how many axes it has.
    has_rank: bool
    #: Whether the model holds a value for it, which a feed may replace.
    is_optional: bool


@dataclass(frozen=True)
class Model:
    body: Body
    opset: int
    inputs: dict[str, Input]
    outputs: dict[str, NodeArg]
    #: The inputs whose values decide shapes, such as a Reshape's target. The host works with their values.
    settings: frozenset[str]
    metadata: ModelMetadata
