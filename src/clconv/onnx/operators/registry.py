"""The table of operators. A function's signature says what it supports.

    @operator("Pad")
    def pad(g: Graph, data: Value, pads: Known, *, mode: Literal["constant", "edge"] = "constant") -> Value: ...

Inputs come in ONNX's order, and attributes by name. An attribute that later opsets made an input arrives as that
input. Any other attribute, and any value outside a `Literal`, is refused at load. The keywords `opset` and `outputs`
receive the model's opset and the node's number of outputs, and `key` a random key that is new on each run.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from ...core.errors import ArgumentError
from ...core.layout import Array
from ...graph.builder.varying import lengths_of
from ...graph.ir import Value

#: An input that decides shapes or tables. If the device computes it, the model is cut there and the host reads it back.
#: Each of its values gets a plan.
Known: TypeAlias = Annotated[Array, "known"]
#: The same for lengths and positions, whose values share one plan. `whole_numbers` gives them, perhaps as `Length`s.
Sized: TypeAlias = Annotated[Value, "sized"]
#: Given a node's attributes and its constant inputs by position, what is unsupported about it, if anything.
Objection: TypeAlias = Callable[[Mapping[str, Any], Mapping[int, Array]], str | None]

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class AfterCount:
    """What an operator gives if its result's length depends on the data.

    The model is cut, and the host reads back `count`, a single integer. In the next segment,
    `finish(g, count, *operands, *options)` gives the results. It must be a function of a module, and no closure.
    """

    finish: Callable[..., Any]
    count: Value
    operands: tuple[Value, ...]
    options: tuple[Hashable, ...] = ()


@dataclass
class Operator:
    name: str
    build: Callable[..., Any]
    #: The module that defines it.
    family: str
    #: Attributes that change nothing here.
    ignored: tuple[str, ...] = ()
    #: How many of ONNX's outputs it makes, where not all.
    outputs: int | None = None
    objection: Objection | None = None
    #: What is refused, in words, for the docs.
    limit: str = ""
    inputs: list[str] = field(init=False)
    is_variadic: bool = field(init=False)
    #: The positions of its `Known` and `Sized` inputs, and of the `Known` ones alone.
    known: list[int] = field(init=False)
    arrays: list[int] = field(init=False)
    #: The values that each keyword may take, or None for all.
    keywords: dict[str, tuple[Any, ...] | None] = field(init=False)

    def __post_init__(self) -> None:
        _, *parameters = inspect.signature(self.build).parameters.values()
        inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.inputs = [p.name for p in inputs]
        self.is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        kinds = [(p.annotation, *get_args(p.annotation)) for p in inputs]
        self.arrays = [place for place, kind in enumerate(kinds) if Known in kind]
        self.known = [place for place, kind in enumerate(kinds) if Known in kind or Sized in kind]
        self.keywords = {
            p.name: get_args(p.annotation) if get_origin(p.annotation) is Literal else None
            for p in parameters
            if p.kind is p.KEYWORD_ONLY
        }


OPERATORS: dict[str, Operator] = {}


def operator(name: str, **traits: Any) -> Callable[[_F], _F]:
    def register(build: _F) -> _F:
        OPERATORS[name] = Operator(name, build, build.__module__, **traits)
        return build

    return register


def whole_numbers(array: Array | Value) -> list[int]:
    if isinstance(array, Value):
        return lengths_of(array)
    return [int(number) for number in array.reshape(-1).tolist()]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"a tensor with {rank} axes has no axis {axis}")
    return axis % rank


def axes_of(axes: Array | list[int], rank: int) -> list[int]:
    return [axis_of(axis, rank) for axis in (axes if isinstance(axes, list) else whole_numbers(axes))]


def along(axis: int, start: int | None, stop: int | None, step: int | None = None) -> list[slice]:
    """Slices for `Graph.slice` that cut one axis."""
    return [slice(None)] * axis + [slice(start, stop, step)]
