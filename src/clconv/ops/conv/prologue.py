"""The prologue: pointwise work on a convolution's input, such as a norm with ReLU or a squeeze-and-excite scale."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...core.activation import BuiltIn
from ...core.layout import Array, Layout


class Prologue(NamedTuple):
    """The layer reads activation(input * scale + shift), computed in float32 and rounded to the input's type.

    Padding stays zero. `scale` and `shift` are broadcast to the input's shape, and vary only by image and channel.
    """

    activation: BuiltIn
    scale: Layout
    shift: Layout | None = None

    def operands(self) -> dict[str, Layout]:
        return {"scale": self.scale} | ({"shift": self.shift} if self.shift else {})

    def with_layouts(self, change: Callable[[Layout], Layout]) -> "Prologue":
        return Prologue(self.activation, change(self.scale), self.shift and change(self.shift))

    def reference(self, operands: Mapping[str, Array], take: Callable[[Array], Array]) -> Array:
        """What the layer reads in the part of the input that `take` selects."""
        x = take(operands["input"])
        shift = take(operands["shift"]) if self.shift else 0
        return self.activation.apply(x.astype(np.float64) * take(operands["scale"]) + shift).astype(x.dtype)


def varies_by_image(layout: Layout) -> bool:
    return layout.shape[0] > 1 and layout.strides[0] != 0
