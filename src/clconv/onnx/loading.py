"""Turns a model's protocol buffers into a `Model`, or says all that is unsupported in it."""

import math
from collections import ChainMap
from collections.abc import Mapping
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np

from ..core.element_types import FLOAT32, FLOAT64
from ..core.errors import UnsupportedError
from ..core.layout import Array, DType, Shape
from ..runtime.device import Device, capabilities_of
from .dataflow import dependents, gives_sequence, in_running_order, nodes_within, settings_of
from .files import PACKED_BITS, TYPES, ModelError, read_packed, read_proto, read_tensor, text, type_name
from .metadata import describe_model, describe_value
from .model import Body, Input, Model, Node
from .operators import OPERATORS, Operator
from .operators.extensions import schema_of
from .overrides import session_overrides
from .protos import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from .rewrites import rewritten
from .schemas import Schema, newest_opset, standard_schema
from .subgraphs import BODIES, prepare

#: An operator that changed after the last opset is refused, and the others still run.
FIRST_OPSET, LAST_OPSET = 7, 29

_OWN_DOMAIN = "", "ai.onnx"
#: These take up to three spatial axes.
_UP_TO_3D = "Conv", "ConvTranspose", "GridSample"
#: These read a packed tensor's values alone, so they cannot tell that it was widened.
_DEQUANTISERS = "DequantizeLinear", "com.microsoft.DequantizeLinear"
#: onnxruntime's highest level of optimisation, which is its default, writes these for one kind of processor.
_BLOCKED_DOMAIN = "com.microsoft.nchwc"
#: The ways out that a refusal names.
_EXPORT_WITHOUT = "export the model without those operators or settings"
_CONVERT_TYPES = "convert those tensors to a dense float, integer or bool type"
_JOIN_SEQUENCES = "give the model plain tensors as inputs and outputs"
_OPTIMISE_LESS = "pass the model from before onnxruntime optimised it (or one saved at ORT_ENABLE_EXTENDED)"
_USE_ONNXRUNTIME = "let onnxruntime run it, as clconv.onnx.patch(fallback=True) does"
#: Where an attribute of one value has it. A list is in the field that is named after its type.
_ATTRIBUTE_FIELDS = {
    "FLOAT": "f", "INT": "i", "STRING": "s", "TENSOR": "t", "GRAPH": "g", "SPARSE_TENSOR": "sparse_tensor",
    "TYPE_PROTO": "tp",
}  # fmt: skip
_PLAIN_CONSTANTS = {
    "value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64,
}  # fmt: skip


def load(source: object, sess_options: Any = None) -> Model:
    proto, path = read_proto(source)
    opset = max((entry.version for entry in proto.opset_import if entry.domain in _OWN_DOMAIN), default=1)
    if opset > (newest := newest_opset(opset)):
        raise UnsupportedError(
            f"the model has opset {opset}, and the onnx package knows {newest}; upgrade it"
        )
    if opset < FIRST_OPSET and not all(_is_unchanged(node, opset) for node in proto.graph.node):
        raise UnsupportedError(
            f"the model has opset {opset}, and clconv reads {FIRST_OPSET} and later; "
            "convert it with onnx.version_converter"
        )
    if proto.functions:
        proto = _inlined(proto)

    opset = max(opset, FIRST_OPSET)
    reader = _Reader(opset, path, session_overrides(sess_options, proto.graph))
    inputs = reader.inputs(proto)
    body = reader.body(proto.graph, {})
    if not body.outputs:
        raise ModelError("the model has no outputs")
    for output in proto.graph.output:
        if output.type.WhichOneof("value"):
            reader.check_type(output, "outputs")
        elif gives_sequence(body, text(output.name)):
            reader.refuse("outputs", "sequence type", _JOIN_SEQUENCES)
    made = {*inputs, *body.constants, *(name for node in body.nodes for name in node.outputs)}
    if missing := sorted({*body.outputs, *(name for node in body.nodes for name in node.reads())} - made):
        reader.finish()
        raise ModelError(f"the model uses {missing[0]!r}, which nothing in it makes")
    data = dependents(body, set(inputs))
    for node in nodes_within(body):
        if node.operator == "Dropout" and not data.isdisjoint(node.inputs[2:]):
            reader.refuse("Dropout", "a training_mode that comes from an input")
    reader.finish()
    outputs = {text(output.name): describe_value(output) for output in proto.graph.output}
    return Model(body, opset, inputs, outputs, settings_of(body, inputs), describe_model(proto))


def check_float64(model: Model, device: Device) -> None:
    """Refuses a model that computes in float64 on a device that cannot. Work on constants is the host's."""
    if capabilities_of(device).has("float64"):
        return
    fed = {name for name in model.inputs if name not in model.settings}
    data = dependents(model.body, fed)
    users = [f"the input {name!r}" for name in fed if model.inputs[name].dtype == FLOAT64] + [
        str(node) for node in nodes_within(model.body) if _makes_float64(node, data)
    ]
    if users:
        raise UnsupportedError(
            f"{device.name} has no float64, which {users[0]} uses; export the model in float32, or pass another device"
        )


def _makes_float64(node: Node, data: set[str]) -> bool:
    """Whether it casts one of the `data` to float64, or draws such random numbers."""
    if node.operator.startswith("Random") or node.operator == "Bernoulli":
        return node.attributes.get("dtype") == TensorProto.DOUBLE
    return node.attributes.get("to") == TensorProto.DOUBLE and node.inputs[0] in data


def _is_unchanged(node: NodeProto, opset: int) -> bool:
    """Whether it meant in that early opset what it means in the first that is read."""
    schema = standard_schema(text(node.op_type), FIRST_OPSET)
    return schema is None or schema.since_version <= opset  # without one, it is refused later, by name


def _inlined(proto: ModelProto) -> ModelProto:
    from onnx import inliner

    calls = {(f.domain, f.name): {(n.domain, n.op_type) for n in f.node} for f in proto.functions}
    try:
        TopologicalSorter(calls).prepare()
        return inliner.inline_local_functions(proto)
    except Exception as error:  # the inliner's errors come from C++, and are of many kinds
        raise ModelError(f"cannot expand the model's functions: {error}") from None


class _Reader:
    """Goes on past what is unsupported, so that one message can name it all."""

    def __init__(self, opset: int, path: Path | None, overrides: Mapping[str, Array]) -> None:
        self._opset, self._path, self._overrides = opset, path, overrides
        self._refused: dict[str, set[str]] = {}
        self._ways_out: set[str] = set()
        #: The declared types of the weights that were widened to int8.
        self._widened: dict[str, str] = {}

    def refuse(self, what: str, detail: str = "", way_out: str = _EXPORT_WITHOUT) -> None:
        self._ways_out.add(way_out)
        self._refused.setdefault(what, set()).update([detail] if detail else [])

    def finish(self) -> None:
        if self._refused:
            parts = [
                f"{what} ({', '.join(sorted(why))})" if why else what for what, why in self._refused.items()
            ]
            raise UnsupportedError(
                f"clconv cannot run these parts of the model: {'; '.join(sorted(parts))}. "
                f"Either {', and '.join(sorted(self._ways_out))}, or {_USE_ONNXRUNTIME}"
            )

    def check_type(self, value: ValueInfoProto, role: str) -> bool:
        kind, number = value.type.WhichOneof("value") or "no_type", value.type.tensor_type.elem_type
        if kind != "tensor_type":
            self.refuse(role, kind.replace("_", " "), _JOIN_SEQUENCES)
        elif number not in TYPES:
            self.refuse(role, type_name(number), _CONVERT_TYPES)
        return number in TYPES

    def inputs(self, proto: ModelProto) -> dict[str, Input]:
        stored, found = {tensor.name for tensor in proto.graph.initializer}, {}
        for value in proto.graph.input:
            if value.name in stored and proto.ir_version < 4:  # which had to list every weight as an input
                continue
            tensor = value.type.tensor_type
            dtype = TYPES[tensor.elem_type if self.check_type(value, "inputs") else TensorProto.FLOAT]
            described = describe_value(value)
            found[described.name] = Input(described, dtype, tensor.HasField("shape"), value.name in stored)
        return found

    def body(self, graph: GraphProto, outer: Mapping[str, Array], *, is_loop: bool = False) -> Body:
        constants = {}
        for tensor in graph.initializer:
            name = text(tensor.name)
            constants[name] = self._overrides[name] if name in self._overrides else self._weight(name, tensor)
        if graph.sparse_initializer:
            self.refuse("weights", "sparse", _CONVERT_TYPES)
        protos = []
        for proto in graph.node:
            if proto.op_type == "Constant" and proto.domain in _OWN_DOMAIN:
                name = text(proto.output[0]) if proto.output else ""
                constants[name] = self._overrides[name] if name in self._overrides else self._constant(proto)
            else:
                protos.append(proto)
        inputs = tuple(text(value.name) for value in graph.input) if is_loop else ()
        visible = ChainMap(constants, {name: array for name, array in outer.items() if name not in inputs})
        nodes = [self._node(proto, visible) for proto in protos]
        ranks = {
            text(value.name): len(value.type.tensor_type.shape.dim)
            for value in (*graph.input, *graph.value_info)
        } | {name: array.ndim for name, array in visible.items()}
        for node in nodes:
            if (
                node.operator in _UP_TO_3D
                and (axes := max(ranks.get(name, 0) for name in node.inputs) - 2) > 3
            ):
                self.refuse(node.operator, f"{axes} spatial axes")
        outputs = tuple(text(output.name) for output in graph.output)
        typed = (name for node in nodes if node.operator not in _DEQUANTISERS for name in node.inputs)
        for name in self._widened.keys() & {*typed, *outputs}:
            self.refuse("weights", f"{self._widened[name]} other than for DequantizeLinear", _CONVERT_TYPES)
        body = Body(
            in_running_order(nodes, outputs), constants, outputs, inputs, tuple(map(_declared, graph.output))
        )
        return body if self._refused else rewritten(body)

    def _weight(self, name: str, tensor: TensorProto) -> Array:
        if (kind := type_name(tensor.data_type)) not in PACKED_BITS:
            return self._tensor(tensor)
        self._widened[name] = kind
        return read_packed(tensor, self._path)

    def _tensor(self, tensor: TensorProto) -> Array:
        if tensor.data_type in TYPES:
            return read_tensor(tensor, self._path)
        self.refuse("weights", type_name(tensor.data_type), _CONVERT_TYPES)
        return np.zeros(())

    def _constant(self, proto: NodeProto) -> Array:
        schema = standard_schema("Constant", newest_opset(self._opset))
        assert schema
        attributes = self._attributes(proto, schema, "a Constant node")
        if len(attributes) != 1:
            raise ModelError(f"the Constant node {text(proto.name)!r} must have one value")
        ((name, value),) = attributes.items()
        if name != "value" and name not in _PLAIN_CONSTANTS:
            self.refuse("Constant", name)
            return np.zeros(())
        return np.asarray(value, _PLAIN_CONSTANTS.get(name))

    def _node(self, proto: NodeProto, constants: Mapping[str, Array]) -> Node:
        name, inputs, outputs = text(proto.op_type), _names(proto.input), _names(proto.output)
        node = Node(name, text(proto.name) or next(iter(outputs), ""), inputs, outputs)
        if proto.domain not in _OWN_DOMAIN:
            node.operator = f"{text(proto.domain)}.{name}"
        if node.operator not in BODIES and node.operator not in OPERATORS:
            self.refuse(
                node.operator, way_out=_OPTIMISE_LESS if proto.domain == _BLOCKED_DOMAIN else _EXPORT_WITHOUT
            )
            return node
        if not (schema := schema_of(node.operator, self._opset)):
            self.refuse(name, f"it is not in opset {self._opset}")
            return node
        if schema.since_version > LAST_OPSET:
            self.refuse(name, f"as changed in opset {schema.since_version}")
            return node
        if node.operator == "Loop":  # its first two inputs may be left out
            node.inputs += ("",) * (2 - len(inputs))
        _check_arity(node, schema)
        node.attributes = self._attributes(proto, schema, str(node))
        if node.operator in BODIES:
            graphs = [node.attributes.pop(attribute) for attribute in BODIES[name]]
            node.branches = tuple(self.body(graph, constants, is_loop=name != "If") for graph in graphs)
            if name == "Scan" and self._opset < 9 and inputs[0]:
                self.refuse(name, "the input sequence_lens")
            prepare(node, self._opset)
        else:
            self._check_support(node, OPERATORS[node.operator], schema, constants)
        return node

    def _attributes(self, proto: NodeProto, schema: Schema, where: str) -> dict[str, Any]:
        found, declared = {}, schema.attributes
        for attribute in proto.attribute:
            name = text(attribute.name)
            if name not in declared:
                self.refuse(schema.name, f"the attribute {name}")
                continue
            if attribute.type != declared[name] or attribute.ref_attr_name:
                kind = AttributeProto.AttributeType.Name(declared[name])
                raise ModelError(f"the attribute {name} of {where} must be of type {kind}")
            value = _value_of(attribute)
            if attribute.type == attribute.TENSOR:
                value = self._tensor(value)
            elif attribute.type in (attribute.STRING, attribute.STRINGS):
                value = text(value) if isinstance(value, bytes) else [text(part) for part in value]
            found[name] = value
        if lacking := [name for name in schema.required if name not in found]:
            raise ModelError(f"{where} lacks the attribute {lacking[0]}")
        return found

    def _check_support(
        self, node: Node, operator: Operator, schema: Schema, constants: Mapping[str, Array]
    ) -> None:
        if operator.objection:
            known = {place: constants[name] for place, name in enumerate(node.inputs) if name in constants}
            if objection := operator.objection(node.attributes, known):
                self.refuse(operator.name, objection)
        for name, value in list(node.attributes.items()):
            if name in operator.ignored:
                del node.attributes[name]
            elif name not in (*operator.keywords, *operator.inputs):
                self.refuse(operator.name, f"the attribute {name}")
            elif (allowed := operator.keywords.get(name)) and value not in allowed:
                self.refuse(operator.name, f"{name}={value!r}")
        for place, name in enumerate(node.inputs):
            if name and place >= len(operator.inputs) and not operator.is_variadic:
                self.refuse(operator.name, f"the input {schema.inputs[place].rstrip('?')}")
        for place, name in enumerate(node.outputs):
            if name and place >= (operator.outputs or math.inf):
                self.refuse(operator.name, f"the output {schema.outputs[place]}")


def _value_of(attribute: AttributeProto) -> Any:
    kind = AttributeProto.AttributeType.Name(attribute.type)
    field = _ATTRIBUTE_FIELDS.get(kind)
    return getattr(attribute, field) if field else list(getattr(attribute, kind.lower()))


def _declared(value: ValueInfoProto) -> tuple[DType, Shape]:
    tensor = value.type.tensor_type
    return TYPES.get(tensor.elem_type, FLOAT32), tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim)


def _names(fields: Any) -> tuple[str, ...]:
    names = list(map(text, fields))
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _check_arity(node: Node, schema: Schema) -> None:
    counts = (len(node.inputs), schema.min_input, schema.max_input), (len(node.outputs), 0, schema.max_output)
    for role, (count, least, most) in zip(("inputs", "outputs"), counts, strict=True):
        if not least <= count <= most:
            raise ModelError(f"{node} has {count} {role}, which is too {'few' if count < least else 'many'}")
    for place, name in enumerate(node.inputs):
        formal = schema.inputs[min(place, len(schema.inputs) - 1)]
        # Exporters leave out Resize's roi and scales in opsets that do not allow it.
        if not name and not formal.endswith("?") and node.operator != "Resize":
            raise ModelError(f"{node} lacks its input {formal}")
