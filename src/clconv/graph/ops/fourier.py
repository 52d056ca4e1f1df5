"""The Fourier transform, and the view that cuts a signal into overlapping frames for it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ...ops.fft.recipe import fft_recipe
from ...ops.fft.stages import Transform
from ..ir import Op, Target
from .views import View

#: One kernel serves all lengths. A check's is twice 8 × 3 × 5 × 7, to try most of its butterflies.
_TRIAL_LENGTH = 1680


@dataclass(frozen=True)
class Frames(View):
    """Replaces an axis by two: the frames, which start `step` apart, and the places in one."""

    axis: int
    count: int
    length: int
    step: int

    def applied_to(self, layout: Layout) -> tuple[Layout, int]:
        shape, strides, stride = list(layout.shape), list(layout.strides), layout.strides[self.axis]
        shape[self.axis : self.axis + 1] = self.count, self.length
        strides[self.axis : self.axis + 1] = stride * self.step * (self.count > 1), stride
        return layout._replace(shape=tuple(shape), strides=tuple(strides)), 0

    def fold(self, *arrays: Array) -> Array:
        starts = np.arange(self.count) * self.step
        return arrays[0].take(starts[:, None] + np.arange(self.length), self.axis)


@dataclass(frozen=True)
class Fourier(Op):
    """The DFT of "input", perhaps times "window", along an axis. The last axis has the one or two parts of a number."""

    axis: int
    length: int
    is_inverse: bool
    #: Whether the spectrum is that of a real signal, of which only the first half is stored.
    is_one_sided: bool

    keeps_float32 = True
    wide_inputs = frozenset({"input", "window"})
    has_reference = True

    @property
    def name(self) -> str:
        return "fft"

    def result_shape(self, shape: Shape) -> Shape:
        is_real, is_half = (self.is_one_sided and self.is_inverse == way for way in (True, False))
        length = self.length // 2 + 1 if is_half else self.length
        return *shape[: self.axis], length, *shape[self.axis + 1 : -1], 1 if is_real else 2

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        return name != "window" or layout.is_dense()

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        x, y = layouts["input"], layouts["output"]
        if not self.is_one_sided:
            transform = Transform(
                self.length, self.is_inverse, "complex" if x.shape[-1] > 1 else "real", "complex"
            )
        elif self.is_inverse:
            transform = Transform(self.length, True, "hermitian", "real")
        else:
            transform = Transform(self.length, False, "real", "hermitian")
        return fft_recipe(transform, x, y, self.axis, target.device, has_window="window" in layouts)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Fourier", dict[str, Layout]]]:
        op, x = Fourier(1, _TRIAL_LENGTH, self.is_inverse, self.is_one_sided), layouts["input"]
        given = 19, _TRIAL_LENGTH, x.shape[-1]
        shapes = {"input": given, "window": given[1:2], "output": op.result_shape(given)}
        yield op, {name: Layout.dense(shapes[name], x.dtype) for name in layouts}

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        given, y = arrays["input"], arrays["output"]
        x = given.astype(np.float64) @ np.array([1, 1j])[: given.shape[-1]]
        if "window" in arrays:
            x = x * arrays["window"].reshape(-1, *[1] * (x.ndim - self.axis - 1))
        if self.is_inverse:
            z = (np.fft.irfft if self.is_one_sided else np.fft.ifft)(x, self.length, self.axis)
        else:
            z = np.fft.fft(x, self.length, self.axis).take(range(y.shape[self.axis]), self.axis)
        size = np.linalg.norm(z, axis=self.axis, keepdims=True)[..., None] / math.sqrt(z.shape[self.axis])
        parts = np.stack([z.real, z.imag], -1)[..., : y.shape[-1]]
        return {"output": Expected(parts, ELEMENT_TYPES[y.dtype].tolerance * (size + abs(parts)))}
