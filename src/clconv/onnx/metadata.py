"""What a session tells of its model, in the forms that onnxruntime uses."""

from dataclasses import dataclass

from .files import text, type_name
from .protos import ModelProto, TypeProto, ValueInfoProto


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a model."""

    name: str
    #: Such as "tensor(float)".
    type: str
    #: A number for a fixed length, and a name or None for a free one.
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe_value(value: ValueInfoProto) -> NodeArg:
    tensor = value.type.tensor_type
    shape: list[int | str | None] = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else text(axis.dim_param) or None
        for axis in tensor.shape.dim
    ]
    return NodeArg(text(value.name), _type_text(value.type), shape)


def _type_text(kind: TypeProto) -> str:
    """As onnxruntime writes it. Only a model that is refused has anything but tensors."""
    if kind.HasField("sequence_type"):
        return f"seq({_type_text(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({_type_text(kind.optional_type.elem_type)})"
    if kind.HasField("map_type"):
        return f"map({type_name(kind.map_type.key_type)},{_type_text(kind.map_type.value_type)})"
    return f"tensor({type_name(kind.tensor_type.elem_type)})"


def describe_ends(model: ModelProto) -> tuple[list[NodeArg], list[NodeArg]]:
    """The inputs that a feed must hold, and the outputs, of any model."""
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [describe_value(value) for value in model.graph.input if value.name not in stored]
    return inputs, list(map(describe_value, model.graph.output))


def describe_model(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        graph_description=text(model.graph.doc_string),
        domain=text(model.domain),
        description=text(model.doc_string),
        version=model.model_version if model.HasField("model_version") else 2**63 - 1,  # as in onnxruntime
        custom_metadata_map={text(entry.key): text(entry.value) for entry in model.metadata_props},
    )
