"""The node that computes the gate of squeeze-and-excite."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.activation import BuiltIn
from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import FULL_ALIGNMENT, Array, Layout, Shape, channels_last
from ...core.recipe import Recipe
from ...ops.conv.params import pixel_stride
from ...ops.excitation.gate import gate_recipe, reference
from ..ir import Op, Target, has_channels_last

_IMAGES = "input", "output"


@dataclass(frozen=True)
class Excitation(Op):
    """The mean of each image's pixels, and two linear layers on that. `ops/excitation/gate.py` lists its operands."""

    activations: tuple[BuiltIn, BuiltIn]

    has_reference = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return channels_last(len(shape)) if name in _IMAGES else tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        if name != "input":
            return layout.is_contiguous_along(1)
        pitch = pixel_stride(layout._replace(shape=(1, *layout.shape[1:])))
        is_aligned = has_channels_last(layout) and layout.vector_bytes(1) == FULL_ALIGNMENT
        return (
            is_aligned
            and pitch is not None
            and pitch * layout.size // layout.shape[0] // layout.shape[1] < 2**31
        )

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return gate_recipe(layouts, self.activations, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Excitation", dict[str, Layout]]]:
        """Small rows first. The layer's own need another kernel only within lower limits."""
        dtype = layouts["input"].dtype
        for channels, hidden, outputs in (72, 24, 40), (layouts["input"].shape[1], *layouts["w2"].shape):
            shapes = {
                "input": (3, channels, 13, 11), "w1": (channels, hidden), "b1": (hidden,), "w2": (hidden, outputs),
                "b2": (outputs,), "output": (3, outputs, 1, 1),
            }  # fmt: skip
            yield self, {name: Layout.dense(s, dtype, self.order(name, s, {})) for name, s in shapes.items()}

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        for name in "w1", "w2":  # so that the activations do not saturate
            arrays[name][...] = arrays[name].astype(np.float32) / len(arrays[name])

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        y, dtype = reference(arrays, self.activations), arrays["output"].dtype
        return {"output": Expected(y, 2 * ELEMENT_TYPES[dtype].tolerance * (1 + abs(y))).within_range(dtype)}
