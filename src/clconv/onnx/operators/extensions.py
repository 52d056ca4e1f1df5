"""onnxruntime's own operators, most of which are in the domain com.microsoft.

The onnx package has no schemas for them, so each one's is made from the signature of its function.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from ..protos import AttributeProto
from ..schemas import Schema, standard_schema
from .registry import OPERATORS, Operator, operator

_F = TypeVar("_F", bound=Callable[..., Any])

#: The operators' names, with their domain.
EXTENSIONS: set[str] = set()
#: onnxruntime also writes these into models from before the opset in which ONNX adopted them.
_ADOPTED_IN = {"LayerNormalization": 17}
#: A schema has so many outputs, and so many inputs after the function's. The loader refuses those that are not made or
#: read as unsupported, and any further ones as an error.
_SPARE = 4
_ANY_NUMBER = 2**31 - 1
_ATTRIBUTE_TYPES = {
    int: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS", list[float]: "FLOATS", list[str]: "STRINGS",
}  # fmt: skip


def extension(
    name: str, *, domain: str = "com.microsoft", outputs: int = 1, **traits: Any
) -> Callable[[_F], _F]:
    """As `operator`. Attributes that are `ignored` must be integers."""
    name = f"{domain}.{name}" if domain else name
    EXTENSIONS.add(name)
    return operator(name, outputs=outputs, **traits)


def schema_of(name: str, opset: int) -> Schema | None:
    """None for one of ONNX's operators that is not in that opset."""
    if name in EXTENSIONS:
        return _extension_schema(name)
    return standard_schema(name, max(opset, _ADOPTED_IN.get(name, 0)))


@cache
def _extension_schema(name: str) -> Schema:
    known: Operator = OPERATORS[name]
    inputs, least, required = list[str](), 0, list[str]()
    attributes: dict[str, int] = dict.fromkeys(known.ignored, AttributeProto.INT)
    _, *parameters = inspect.signature(known.build).parameters.values()
    for parameter in parameters:
        if parameter.kind is not parameter.KEYWORD_ONLY:
            is_optional = (
                NoneType in get_args(parameter.annotation) and parameter.kind != parameter.VAR_POSITIONAL
            )
            inputs.append(parameter.name + "?" * is_optional)
            least = least if is_optional else len(inputs)
        elif parameter.name != "outputs":
            attributes[parameter.name] = _type_of(parameter.annotation)
            required += [parameter.name] * (parameter.default is parameter.empty)
    inputs += [] if known.is_variadic else [f"number {len(inputs) + n + 1}?" for n in range(_SPARE)]
    outputs = [f"number {n + 1}" for n in range(_SPARE)]
    most = _ANY_NUMBER if known.is_variadic else len(inputs)
    return Schema(name, 1, inputs, outputs, least, most, _SPARE, attributes, required)


def _type_of(annotation: Any) -> int:
    if get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal:
        annotation = type(get_args(annotation)[0])
    return int(getattr(AttributeProto, _ATTRIBUTE_TYPES[annotation]))
