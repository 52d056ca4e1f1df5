"""What a session tells of its model, in the forms that onnxruntime uses."""

from dataclasses import dataclass

import onnx

from .files import text, type_name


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


def describe_value(value: onnx.ValueInfoProto) -> NodeArg:
    tensor = value.type.tensor_type
    shape: list[int | str | None] = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else text(axis.dim_param) or None
        for axis in tensor.shape.dim
    ]
    return NodeArg(text(value.name), f"tensor({type_name(tensor.elem_type)})", shape)


def describe_model(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        graph_description=text(model.graph.doc_string),
        domain=text(model.domain),
        description=text(model.doc_string),
        version=model.model_version if model.HasField("model_version") else 2**63 - 1,  # as in onnxruntime
        custom_metadata_map={text(entry.key): text(entry.value) for entry in model.metadata_props},
    )
