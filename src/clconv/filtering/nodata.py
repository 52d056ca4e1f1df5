"""A blur that leaves out missing values: the normalised convolution of Knutsson and Westin.

The result is blur(values * weights) / blur(weights), where a weight is zero for nodata and otherwise one, or alpha.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.element_types import FLOAT64
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout
from ..ops.filter.elements import accumulator_type, limits
from ..ops.filter.nodata import NodataProblem, NodataStep, as_element, matches
from ..runtime.device import capabilities_of
from ..runtime.tensor import Tensor
from .executor import Executor
from .filters import Filter, Halo, Separable
from .routes import axis_order

#: float32 holds every whole number up to this.
_WHOLE_FLOAT32 = 2**24


def border_without(blur: Separable, nodata: float, dtype: DType) -> Separable:
    """Replaces a constant border that equals `nodata` by "renormalize", which likewise leaves those taps out."""
    element, border = as_element(nodata, dtype), as_element(blur.cval, dtype)
    if element is None or border is None:
        is_nodata = blur.cval == nodata or (math.isnan(blur.cval) and math.isnan(nodata))
    else:
        is_nodata = bool(matches(np.asarray(border), element))
    return _with_mode(blur, "constant", "renormalize") if is_nodata else blur


def _with_mode(blur: Separable, old: str, new: str) -> Separable:
    if not any(one.mode == old for _, one in blur.passes):
        return blur
    return replace(blur, passes=tuple((axis, one._replace(mode=new)) for axis, one in blur.passes), cval=0.0)


@dataclass(frozen=True)
class WithoutNodata(Filter):
    #: All of its passes have one mode.
    blur: Separable
    #: One element of the image's type, as bytes.
    nodata: bytes
    #: The last axis, if its last channel is alpha, by which colour is weighted.
    channel_axis: int | None = None

    working_arrays = 6

    def run(self, x: Tensor, y: Tensor, algorithm: str | None, executor: Executor) -> None:
        by_alpha = self.channel_axis is not None
        order = tuple(range(x.ndim)) if by_alpha else axis_order(y.shape, y.strides)
        x = executor.dense_input(x, x.dtype, order)
        is_whole = self.blur.is_exact(x.dtype, y.dtype) and not by_alpha
        acc_type = self._whole_sum_type(x) if is_whole else accumulator_type(x.dtype, y.dtype)
        channels = x.shape[-1] if by_alpha else 1
        image = Layout.dense((x.size // channels, channels), x.dtype)

        def run_step(step: NodataStep, **operands: Tensor) -> None:
            problem = NodataProblem(step, image, acc_type, self.nodata, self.blur.plain_sums)
            executor.run(problem, x.device, None, {"input": x, **operands})

        masked, totals, weights = (executor.empty(x.device, x.shape, acc_type, order) for _ in range(3))
        blur_values, blur_weights = self._blurs()
        run_step("values", output=masked)
        blur_values.run(masked, totals, algorithm, executor)
        run_step("weights", output=masked)
        blur_weights.run(masked, weights, algorithm, executor)
        del masked
        target = executor.dense_output(y, y.dtype, order)
        run_step("whole_mean" if is_whole else "mean", totals=totals, weights=weights, output=target)
        del totals, weights
        if target is not y:
            executor.copy_into(y, target)
        if by_alpha:
            replace(self, channel_axis=None).run(x[..., -1], y[..., -1], algorithm, executor)

    def _blurs(self) -> tuple[Separable, Separable]:
        """The blurs of the values and of the weights.

        A common factor cancels in their quotient, so boxes are left unscaled, which keeps sums of integers exact.
        """
        is_constant = self.blur.passes[0][1].mode == "constant"
        border_weight = (1.0 if self.channel_axis is None else max(self.blur.cval, 0.0)) * is_constant
        blur = _with_mode(self.blur, "renormalize", "constant")
        passes = tuple((axis, one.unscaled() if one.is_box else one) for axis, one in blur.passes)
        blur = replace(blur, passes=passes, is_whole_mean=False)
        return replace(blur, cval=blur.cval * border_weight), replace(blur, cval=border_weight)

    def _whole_sum_type(self, x: Tensor) -> DType:
        """The type that holds a box's sums exactly."""
        low, high = limits(x.dtype)
        area, most = math.prod(one.size for _, one in self.blur.passes), _WHOLE_FLOAT32 // max(high, -low)
        if area <= most:
            return accumulator_type(x.dtype, x.dtype)
        if not capabilities_of(x.device).has("float64"):
            raise UnsupportedError(
                f"{x.device.name} has no float64, which a box of more than {most:,} pixels of {x.dtype} needs "
                "with nodata; convert the image to float32, or use another device"
            )
        return FLOAT64

    def halo(self, axis: int) -> Halo:
        return Halo(whole=True) if axis == self.channel_axis else self.blur.halo(axis)

    @property
    def work(self) -> int:
        return 2 * self.blur.work + 48
