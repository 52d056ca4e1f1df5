"""Gives an empty bin of a spectrum a phase of zero, where a model spells the phase out as atan(imaginary / real).

ONNX has no atan2, so exporters write that quotient, which is NaN for 0 / 0. Models such as Kokoro get by in
onnxruntime only because its transform leaves rounding noise in bins that ours finds to be exactly zero.
"""

import numpy as np

from ...ops.pointwise.functions import FUNCTIONS, Function
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply, is_cast
from ..ops.fourier import Fourier
from ..ops.views import View

_GUARDED = "(x == (T)0) & (y == (T)0) ? (T)0 : {}"
_SLOPE = Function(
    "slope",
    _GUARDED.format(FUNCTIONS["div"].real),
    lambda x, y: np.where((x == 0) & (y == 0), 0, x / y),
    rounded=_GUARDED.format(FUNCTIONS["div"].rounded),
)


def define_empty_phases(graph: Graph) -> None:
    #: For each view of a spectrum, the node that made it.
    spectra: dict[Value, Node] = {}
    quotients: dict[Value, Node] = {}
    for node in graph.nodes:
        sources = {spectra.get(value) for value in node.inputs.values()}
        source = sources.pop() if len(sources) == 1 else None
        if isinstance(node.op, Fourier):
            spectra[node.output] = node
        elif source and (isinstance(node.op, View) or is_cast(node.op)):
            spectra[node.output] = source
        elif source and node.op == Apply(FUNCTIONS["div"]):
            quotients[node.output] = node
        elif quotients and node.op == Apply(FUNCTIONS["atan"]) and node.inputs["x0"] in quotients:
            quotients[node.inputs["x0"]].op = Apply(_SLOPE)
