"""onnxruntime's own operators, most of which are in the domain com.microsoft.

The onnx package has no schemas for them, so each one's is made from the signature of its function.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from onnx import defs

from .registry import OPERATORS, Operator, operator

_F = TypeVar("_F", bound=Callable[..., Any])
_Schema = defs.OpSchema

#: The operators' names, with their domain.
EXTENSIONS: set[str] = set()
#: onnxruntime also writes these into models from before the opset in which ONNX adopted them.
_ADOPTED_IN = {"LayerNormalization": 17}
#: A schema has so many outputs, and so many inputs after the function's. The loader refuses those that are not made or
#: read as unsupported, and any further ones as an error.
_SPARE = 4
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


def schema_of(name: str, opset: int) -> Any:
    """Raises `defs.SchemaError` for one of ONNX's operators that is not in that opset."""
    if name in EXTENSIONS:
        return _extension_schema(name)
    return defs.get_schema(name, max(opset, _ADOPTED_IN.get(name, 0)))


@cache
def _extension_schema(name: str) -> Any:
    known: Operator = OPERATORS[name]
    option, inputs = _Schema.FormalParameterOption, []
    attributes = [
        _Schema.Attribute(ignored, _Schema.AttrType.INT, required=False) for ignored in known.ignored
    ]
    _, *parameters = inspect.signature(known.build).parameters.values()
    for parameter in parameters:
        if parameter.kind is not parameter.KEYWORD_ONLY:
            kind = option.Optional if NoneType in get_args(parameter.annotation) else option.Single
            kind = option.Variadic if parameter.kind is parameter.VAR_POSITIONAL else kind
            inputs.append(_Schema.FormalParameter(parameter.name, "T", param_option=kind))
        elif parameter.name != "outputs":
            is_required = parameter.default is parameter.empty
            attributes.append(
                _Schema.Attribute(parameter.name, _type_of(parameter.annotation), required=is_required)
            )
    inputs += [] if known.is_variadic else _numbered(len(inputs))
    types = [("T", ["tensor(float)"], "")]  # a schema needs one, and the loader does not read it
    return _Schema(
        name, "", 1, inputs=inputs, outputs=_numbered(0), type_constraints=types, attributes=attributes
    )


def _numbered(first: int) -> list[Any]:
    optional = _Schema.FormalParameterOption.Optional
    return [
        _Schema.FormalParameter(f"number {first + n + 1}", "T", param_option=optional) for n in range(_SPARE)
    ]


def _type_of(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal:
        annotation = type(get_args(annotation)[0])
    return getattr(_Schema.AttrType, _ATTRIBUTE_TYPES[annotation])
