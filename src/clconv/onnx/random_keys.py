"""The keys from which a model's random operators make their numbers."""

import numpy as np

from ..core.layout import Array, Shape
from ..graph.ir import Value
from .dataflow import nodes_within
from .model import Body, Node
from .operators import OPERATORS


class RandomKeys:
    """A stream of keys for each random node. It is false for a model that has none.

    As in onnxruntime, a node with a `seed` gives new numbers on each run, and the same runs in every session. The
    keys are an input of the graph, so one program serves all runs.
    """

    def __init__(self, body: Body) -> None:
        nodes = [
            n
            for n in nodes_within(body)
            if n.operator in OPERATORS and "key" in OPERATORS[n.operator].keywords
        ]
        self._rows = {node: row for row, node in enumerate(nodes)}
        self._generators = [_generator(node.attributes.get("seed")) for node in nodes]
        #: That of the table that `draw` gives.
        self.shape: Shape = len(nodes), 2

    def __bool__(self) -> bool:
        return bool(self._rows)

    def draw(self) -> Array:
        """A table with the next key of each node. Threads may call it at once."""
        words = [generator.random_raw() for generator in self._generators]
        return np.array(words, np.uint64).view(np.uint32).reshape(self.shape)

    def of(self, node: Node, table: Value | None) -> Value:
        """A node's key, in the graph's input for that table."""
        assert table is not None
        return table.graph.gather(table, self._rows[node], 0)


def _generator(seed: float | None) -> "np.random.PCG64":
    """ONNX's seeds are floats. Every bit of one counts."""
    return np.random.PCG64(None if seed is None else int(np.float64(seed).view(np.uint64)))
