"""Decides which values are stored as 16-bit floats, and which are rounded to them. Kernels compute in float32."""

from dataclasses import replace

from ...core.element_types import FLOAT32, STORAGE_ONLY, is_float, storage_only_among
from ...core.layout import DType
from ...ops.pointwise.functions import CAST, FUNCTIONS, ROUND_TO_STORAGE
from ..builder import Graph
from ..ir import Node, Output, Value
from ..ops.elementwise import Apply, Reduce, is_cast
from ..ops.products import WeightGradient
from ..ops.views import View
from .exactness import is_step
from .tidy import readers, replace_nodes

#: Functions whose results easily overflow float16.
_GROWING = FUNCTIONS["mul"], FUNCTIONS["pow"], FUNCTIONS["exp"]


class _Retyped:
    """Rebuilds a graph's nodes so that some values of the type `declared` are computed in another, with casts."""

    def __init__(self, graph: Graph, declared: DType) -> None:
        self.graph, self.declared, self.nodes = graph, declared, list[Node]()
        #: For each such value, its versions by type. The first is the one that its node computes; the others are casts.
        self.versions: dict[Value, dict[DType, Value]] = {}

    def version(self, value: Value, dtype: DType | None, label: str) -> Value:
        """The value in this type, by a cast if need be. With None, in the type that it is computed in."""
        if value.dtype != self.declared:
            return value
        known = self.versions.setdefault(value, {value.dtype: value})
        made = next(iter(known.values()))
        dtype = dtype or made.dtype
        if dtype not in known and value.constant:
            known[dtype] = self.graph.cast(value, dtype)
        elif dtype not in known:
            known[dtype] = Value(self.graph, value.shape, dtype)
            self.nodes.append(Node(Apply(CAST), {"x0": made}, {"output": known[dtype]}, label))
        return known[dtype]

    def add(self, node: Node, inputs_type: DType | None, outputs_type: DType) -> None:
        types = dict.fromkeys(node.op.wide_inputs, self.declared) | dict.fromkeys(node.op.uncast_inputs)
        inputs = {
            name: self.version(value, types.get(name, inputs_type), node.label)
            for name, value in node.inputs.items()
        }
        outputs = dict(node.outputs)
        for name, value in node.outputs.items():
            if value.dtype == self.declared != outputs_type and name not in node.op.wide_outputs:
                outputs[name] = Value(self.graph, value.shape, outputs_type)
                self.versions[value] = {outputs_type: outputs[name]}
        self.nodes.append(replace(node, inputs=inputs, outputs=outputs))

    def finish(self, *, may_keep_types: bool) -> None:
        """Casts the outputs back. With `may_keep_types`, those that only another graph reads keep their new type."""
        for index, (value, order) in enumerate(self.graph.outputs):
            dtype = None if may_keep_types and order is None else self.declared
            self.graph.outputs[index] = Output(self.version(value, dtype, "output"), order)
        self.graph.nodes = self.nodes


def store_in_16_bits(graph: Graph, narrow: DType) -> None:
    """Runs a float32 graph in the 16-bit float `narrow`: products take it, and what follows them stays in it.

    Reductions keep float32, and so do exact nodes and whatever no product feeds.
    """
    retyped, factors = _Retyped(graph, FLOAT32), _only_multiplied(graph)
    for node in graph.nodes:
        op, inputs = node.op, [retyped.version(value, None, "") for value in node.inputs.values()]
        reals = [value for value in inputs if is_float(value.dtype) and not value.constant]
        inputs_type = None
        if isinstance(op, Apply):
            is_narrow = {value.dtype for value in reals if value.shape == node.output.shape} == {narrow}
            if is_narrow and is_cast(op) and node.output.dtype == FLOAT32:
                retyped.versions[node.output] = {narrow: reals[0]}
                continue
            is_narrow = (is_narrow or node.output in factors) and not node.is_exact
        elif isinstance(op, Reduce):
            is_narrow = False
        else:
            is_narrow = op.multiplies or (bool(reals) and reals[0].dtype == narrow)
            is_narrow &= isinstance(op, View) or not node.is_exact
            inputs_type = narrow if is_narrow else FLOAT32
        retyped.add(node, inputs_type, narrow if is_narrow and not op.keeps_float32 else FLOAT32)
    retyped.finish(may_keep_types=True)


def _only_multiplied(graph: Graph) -> set[Value]:
    """In training, the values that only products read. They are saved for the backward pass in 16 bits too."""
    uses, multiplied = readers(graph), set[Value]()
    ordered = {y.value for y in graph.outputs if y.order is not None}

    def takes_16_bits(reader: Node, value: Value) -> bool:
        if isinstance(reader.op, View):
            return reader.output in multiplied
        is_wide = any(
            reader.inputs.get(name) is value for name in reader.op.wide_inputs | reader.op.uncast_inputs
        )
        return reader.op.multiplies and not reader.is_exact and not is_wide

    for node in reversed(graph.nodes if graph.learned else []):
        if isinstance(node.op, Apply | View) and (value := node.output) not in ordered:
            own = list(filter(None, uses[value]))
            if own and all(takes_16_bits(reader, value) for reader in own):
                multiplied.add(value)
    return multiplied


def widen_weight_gradients(graph: Graph) -> None:
    """A 16-bit weight gradient that is only cast to float32, as under autocast, is stored from its float32 sums."""
    uses, replaced = readers(graph), dict[Node, list[Node]]()
    for node in graph.nodes:
        if isinstance(node.op, WeightGradient) and node.output.dtype in STORAGE_ONLY:
            cast, *others = uses[node.output]
            if cast and not others and is_cast(cast.op) and cast.output.dtype == FLOAT32:
                node.outputs, replaced[cast] = cast.outputs, []
    replace_nodes(graph, replaced)


def widen_statistics(graph: Graph) -> bool:
    """Keeps 16-bit statistics in float32, since a variance passes float16's 65,504 long before its data do.

    They are the results of sums, what is computed from those at no larger size, and squares that are only summed.
    Products, step functions and outputs still get the declared type. It returns whether there were any.
    """
    present = storage_only_among(value.dtype for node in graph.nodes for value in node.outputs.values())
    were_widened = [_widen_statistics(graph, narrow) for narrow in present]
    return any(were_widened)


def _widen_statistics(graph: Graph, narrow: DType) -> bool:
    wide, statistics = _only_summed(graph), set[Value]()
    for node in graph.nodes:
        sizes = [value.size for value in node.inputs.values() if value in statistics]
        if isinstance(node.op, Reduce) and node.op.kind == "sum":
            statistics.add(node.output)
        elif sizes and isinstance(node.op, Apply | Reduce | View) and node.output.size <= max(sizes):
            is_rounded = is_step(node) or node.op == Apply(ROUND_TO_STORAGE)
            statistics.update([] if is_rounded else [node.output])
    wide = {value for value in wide | statistics if value.dtype == narrow}
    if not wide:
        return False
    retyped = _Retyped(graph, narrow)
    for node in graph.nodes:
        is_wide = not wide.isdisjoint(node.outputs.values())
        if isinstance(node.op, View):
            retyped.add(node, None, retyped.version(node.inputs["input"], None, "").dtype)
        else:
            takes_either = isinstance(node.op, Apply | Reduce) and not is_step(node)
            retyped.add(node, None if takes_either else narrow, FLOAT32 if is_wide else narrow)
    retyped.finish(may_keep_types=False)
    return True


def _only_summed(graph: Graph) -> set[Value]:
    """The products and powers that nothing but sums read, directly or through views and widening casts."""
    uses, summed, found = readers(graph), set[Node | None](), set[Value]()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Reduce) and node.op.kind == "sum":
            summed.add(node)
        elif isinstance(node.op, Apply | View) and summed.issuperset(uses[node.output]):
            if isinstance(node.op, View) or (is_cast(node.op) and node.output.dtype == FLOAT32):
                summed.add(node)
            elif node.op.function in _GROWING:
                found.add(node.output)
    return found


def round_to_storage(graph: Graph) -> None:
    """Rounds the 16-bit results of exact nodes, and those that step functions read, as storing them would.

    A fused loop keeps values in float32. Without the rounding it could compare such a value with its own stored copy,
    or with a maximum of stored copies, and find them unequal.
    """
    read = {value for node in graph.nodes if is_step(node) for value in node.inputs.values()}
    # The gradient of a maximum compares it with the values that the forward graph saved.
    ranked = (
        n.inputs["input"] for n in graph.nodes if isinstance(n.op, Reduce) and n.op.kind in ("max", "min")
    )
    saved = {output.value for output in graph.outputs}
    for node in reversed(graph.nodes if graph.learned else []):
        if isinstance(node.op, View) and node.output in saved:
            saved.add(node.inputs["input"])
    read |= saved.intersection(ranked)
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        is_computed = isinstance(node.op, Apply) and node.op.function is not ROUND_TO_STORAGE
        if is_computed and node.output.dtype in STORAGE_ONLY and (node.is_exact or node.output in read):
            unrounded = Value(graph, node.output.shape, node.output.dtype)
            nodes.append(Node(Apply(ROUND_TO_STORAGE), {"x0": unrounded}, node.outputs, node.label))
            node.outputs = {"output": unrounded}
    graph.nodes = nodes
