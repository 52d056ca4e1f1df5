"""Runs a float32 graph in float16: products take halves, and what follows them stays in halves.

Kernels still compute in float32. Reductions keep that type, and so does whatever no product feeds.
"""

from ...core.layout import DType
from ...core.source import FLOAT16, FLOAT32
from ...ops.pointwise.functions import CAST
from ..builder import Graph
from ..elementwise import Apply, Reduce, is_cast
from ..ir import Node, Value


def store_halves(graph: Graph) -> None:
    nodes: list[Node] = []
    #: For each float32 value of the graph as it was built, its forms by their type. The first is the one made.
    forms: dict[Value, dict[DType, Value]] = {}

    def form(value: Value, dtype: DType | None, label: str) -> Value:
        if value.dtype != FLOAT32:
            return value
        known = forms.setdefault(value, {FLOAT32: value})
        made = next(iter(known.values()))
        dtype = dtype or made.dtype
        if dtype not in known and value.constant:
            known[dtype] = graph.cast(value, dtype)
        elif dtype not in known:
            known[dtype] = Value(graph, value.shape, dtype)
            nodes.append(Node(Apply(CAST), {"x0": made}, {"output": known[dtype]}, label))
        return known[dtype]

    for node in graph.nodes:
        op, inputs = node.op, {name: form(value, None, "") for name, value in node.inputs.items()}
        reals = [value for value in inputs.values() if value.dtype.kind == "f" and not value.constant]
        if isinstance(op, Apply):
            is_half = {value.dtype for value in reals if value.shape == node.output.shape} == {FLOAT16}
            if is_half and is_cast(op) and node.output.dtype == FLOAT32:
                forms[node.output] = {FLOAT16: reals[0]}
                continue
        elif isinstance(op, Reduce):
            is_half = False
        else:
            is_half = op.multiplies or (bool(reals) and reals[0].dtype == FLOAT16)
            dtype = FLOAT16 if is_half else FLOAT32
            inputs = {name: form(value, dtype, node.label) for name, value in node.inputs.items()}
        outputs = dict(node.outputs)
        for name, value in node.outputs.items():
            if is_half and value.dtype == FLOAT32 and not op.keeps_float32:
                outputs[name] = Value(graph, value.shape, FLOAT16)
                forms[value] = {FLOAT16: outputs[name]}
        nodes.append(Node(op, inputs, outputs, node.label))
    graph.outputs = [
        output._replace(value=form(output.value, None if output.order is None else FLOAT32, "output"))
        for output in graph.outputs
    ]
    graph.nodes = nodes
