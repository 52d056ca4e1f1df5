"""The base of the nodes whose kernels index their operands as plain arrays."""

from collections.abc import Mapping

from ...core.layout import Layout, Shape
from ..ir import Op


class DenseOp(Op):
    """Its operands and results are dense, in C order."""

    has_reference = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        return layout.is_dense()
