"""A problem's reference on given operands, with the error that each element may have."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.activation import IDENTITY, Activation, BuiltIn
from ..core.comparison import Expected, distance
from ..core.element_types import accumulator_type
from ..core.layout import Array, Layout
from ..core.lower_limits import limits_for_plain_work
from ..core.problem import Problem
from ..ops.common.epilogue import FusedEpilogue, channel_operands
from ..ops.common.lone_epilogue import lone_epilogue_recipe
from ..runtime.device import Device, capabilities_of
from ..runtime.fallback import Attempt, first_working_plan
from ..runtime.tensor import allocate, upload

#: Tolerances bound the root mean square. One element this many times further out is no rounding error.
_OUTLIER = 64
_MOST_RELATIVE_ERROR = 1 / 16
#: An integer result is rounded, from a sum that may be off by one more where it was taken in 16-bit floats.
_ROUNDING, _MOST_INTEGER_ERROR, _INTEGER_TOLERANCE = 0.5, 1.0, 1e-4
#: An expression that moves by this share of its size within its argument's error is at a step or a pole.
_STEEP = 0.25

#: An activation, as a function of its argument.
_Applied = Callable[[Array], Array]


class Reference:
    """The first outputs that it is asked for set the typical size, against which errors near zero are measured.

    An activation may hide or magnify an error. So the bound is set before it, and then passed through it.
    """

    def __init__(self, problem: Problem, operands: Mapping[str, Array], device: Device) -> None:
        self._operands, self._device, self._layout = operands, device, problem.operands()["output"]
        self._activation: Activation = getattr(problem, "activation", IDENTITY)
        fused = self._activation if isinstance(self._activation, FusedEpilogue) else None
        #: Whether the residual is left to `_applied`.
        self._is_residual_late = bool(fused and (fused.takes_residual or fused.scales_residual))
        removed: dict[str, Any] = {"activation": IDENTITY} if self._activation != IDENTITY else {}
        removed |= {"residual": None} if self._is_residual_late else {}
        self._linear: Problem = replace(problem, **removed) if removed else problem  # type: ignore[type-var]
        self._relative = min(_OUTLIER * problem.tolerance, _MOST_RELATIVE_ERROR)
        #: How far rounding alone may move a result.
        self.rounding = _ROUNDING * (self._layout.dtype.kind in "iu")
        self._typical: float | None = None

    @property
    def least_allowance(self) -> float:
        return float(self._allowance(np.zeros(()), self._typical or 0.0))

    def at(self, points: Array) -> Expected:
        """`points` has one row of indices for each axis."""
        with np.errstate(all="ignore"):
            values = self._linear.reference(self._operands, tuple(points))
            return self._activated(np.asarray(values, np.float64), tuple(points))

    def whole(self) -> Expected | None:
        """None if that would take too long."""
        with np.errstate(all="ignore"):
            values = self._linear.whole_reference(self._operands)
            places = np.indices(self._layout.shape, sparse=True)
            return None if values is None else self._activated(values, tuple(places))

    def _activated(self, x: Array, places: tuple[Array, ...]) -> Expected:
        if self._typical is None:
            finite = x[np.isfinite(x)]
            # A few outputs may all be near zero by chance, so a small output's error is measured against at least 1.
            norm = max(float(np.linalg.norm(finite)), float(self._layout.size < 64))
            self._typical = norm / max(finite.size, 1) ** 0.5
        allowance = self._allowance(x, self._typical)
        if self._activation == IDENTITY:
            return Expected(x, allowance)
        apply = self._applied(places)
        y = apply(x)
        reach = np.max([distance(apply(x + step * allowance), y) for step in (-1, -0.25, 0.25, 1)], 0)
        finite = np.abs(y[np.isfinite(y)])
        typical = float(np.quantile(finite, 0.9)) if finite.size else 0.0
        if not isinstance(self._activation, BuiltIn):
            reach = np.where(reach <= _STEEP * np.maximum(np.abs(y), typical), 2 * reach, np.inf)
        return Expected(y, reach + self._allowance(y, typical) / 4)

    def _allowance(self, values: Array, typical: float) -> Array:
        size = typical + np.nan_to_num(np.abs(values), posinf=0)
        if not self.rounding:
            return np.asarray(self._relative * size)
        error = np.minimum(self._relative * size, _MOST_INTEGER_ERROR + _INTEGER_TOLERANCE * size)
        return np.asarray(self.rounding + error)

    def _applied(self, places: tuple[Array, ...]) -> _Applied:
        activation, channels = self._activation, self._layout.shape[1]
        by_channel = [np.broadcast_to(values, channels)[places[1]] for values in channel_operands(activation)]
        if isinstance(activation, BuiltIn):
            return lambda x: activation.apply(x, *by_channel)
        slope, shift, *_ = *by_channel, 0.0, 0.0
        residual = self._operands["residual"][places] if self._is_residual_late else 0.0
        added = (
            residual * shift if isinstance(activation, FusedEpilogue) and activation.scales_residual else 0.0
        )
        return lambda x: self._on_device(np.stack(np.broadcast_arrays(x + added, slope, shift, residual), -1))

    def _on_device(self, arguments: Array) -> Array:
        """Text that NumPy cannot follow is worked out by a kernel that does nothing else."""
        device, dtype, shape = self._device, accumulator_type(self._layout.dtype), arguments.shape[:-1]
        operands = {
            "input": upload(np.ascontiguousarray(arguments, dtype), device),
            "output": allocate(device, Layout.dense(shape, dtype)),
        }
        recipes = [
            lone_epilogue_recipe(self._activation, dtype, operands["output"].size, limits)
            for limits in limits_for_plain_work(capabilities_of(device))
        ]
        work = "the activation"
        first_working_plan(lambda: (Attempt(work, recipe) for recipe in recipes), operands, device, work)
        return operands["output"].numpy().astype(np.float64)
