"""Works out formulas in NumPy, for the check of new kernels.

A formula may be ill-conditioned on any data, so each value carries a bound on the error that a right kernel may have
in it (a running error analysis). A function's bound comes from moving each argument by its own. The bound is infinite
where nothing can be said: at a step or a pole, and for a NaN.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.comparison import Expected, distance
from ...core.element_types import ELEMENT_TYPES, STORAGE_ONLY, finfo, is_float
from ...core.layout import Array, DType, Shape
from . import types
from .formula import Formula, Load, Number, Position, Total
from .functions import CAST, FUNCTIONS, ROUND_TO_STORAGE, WHERE, Function

#: The functions whose results are exact.
_NEVER_ROUNDING = {
    FUNCTIONS[name] for name in ("max", "min", "abs", "neg", "sign", "floor", "ceil", "trunc", "round")
}
#: A result that moves by this share of its size within its arguments' errors is at a step or a pole.
_STEEP = 0.25


def expected_stores(stages: Sequence[Formula], inputs: Mapping[str, Array]) -> dict[str, Expected]:
    """What the stages store, by name. Each result broadcasts to its array."""
    known = {name: Expected(_widened(array)) for name, array in inputs.items()}
    stored: dict[str, Expected] = {}
    with np.errstate(all="ignore"):
        for stage in stages:
            values: list[Expected] = []
            for action, dtype, indices in stage.steps:
                arguments = [values[index] for index in indices]
                if (
                    isinstance(action, Load | Position) and action.name not in stage.arrays
                ):  # no store needs it
                    values.append(Expected(np.zeros((), dtype)))
                elif isinstance(action, Load):
                    values.append(stored.get(action.name) or known[action.name])
                elif isinstance(action, Position):
                    values.append(Expected(_offsets(inputs[action.name]).astype(dtype)))
                elif isinstance(action, Number):
                    values.append(Expected(_widened(np.asarray(action.value, dtype))))
                elif isinstance(action, Total):
                    values.append(_reduced(action.kind, arguments[0], stage.shape, stage.reduced, dtype))
                else:
                    values.append(_applied(action, arguments, dtype))
            for name, step in stage.stores + stage.final_stores:
                stored[name] = _stored(values[step], stage.steps[step].dtype)
    return stored


def _offsets(array: Array) -> Array:
    return np.tensordot(np.array(array.strides, int) // array.itemsize, np.indices(array.shape), 1)


def _widened(array: Array) -> Array:
    return array.astype(np.float64) if is_float(array.dtype) else array


def _stored(value: Expected, dtype: DType) -> Expected:
    if dtype not in STORAGE_ONLY:
        return value
    return _rounded(value.values, value.allowance, float(finfo(dtype).eps), dtype)


def _rounded(values: Array, error: Array | float, relative: float, dtype: DType) -> Expected:
    """With a further relative error. An infinity that was exact stays so."""
    rounded = Expected(values, error + relative * np.abs(values)).within_range(dtype)
    return Expected(values, np.where(np.isinf(values) & np.equal(error, 0), 0.0, rounded.allowance))


def _applied(function: Function, arguments: Sequence[Expected], dtype: DType) -> Expected:
    if function is WHERE:
        (condition, doubt), *choices = arguments
        chosen, error = (np.where(condition, a, b) for a, b in zip(*choices, strict=True))
        return Expected(chosen, np.where(np.greater(doubt, 0), np.inf, error))
    if function is ROUND_TO_STORAGE:
        return _stored(arguments[0], dtype)

    def of(*given: Array) -> Array:
        # Kernels compute bools as the numbers 0 and 1.
        result = np.asarray(function.numpy(*(x.astype(np.int32) if x.dtype == bool else x for x in given)))
        return result.astype(np.float64 if is_float(dtype) else dtype)

    points, errors = zip(*arguments, strict=True)
    values, is_unknown = of(*points), np.zeros((), bool)
    error = np.zeros(values.shape)
    for index, (x, doubt) in enumerate(arguments):
        is_unknown = is_unknown | np.greater(doubt, np.finfo(float).max if x.dtype.kind == "f" else 0)
        if x.dtype.kind == "f" and np.any(doubt):
            moved = (of(*points[:index], x + sign * doubt, *points[index + 1 :]) for sign in (-2, 2))
            error += np.maximum(*(distance(other, values) for other in moved))
    if (
        dtype.kind == "b" and points[0].dtype.kind == "f"
    ):  # a test for equality flips between the moved points
        gap = distance(points[0], points[1] if len(points) > 1 else np.zeros(()))
        is_unknown = is_unknown | (gap < sum(errors))
    if function is CAST and points[0].dtype.kind == "f" and dtype.kind in "iu":  # C leaves the rest undefined
        is_unknown = is_unknown | ~(
            (points[0] > np.iinfo(dtype).min - 1.0) & (points[0] < np.iinfo(dtype).max)
        )
    if not is_float(dtype):
        return Expected(values, np.where(is_unknown | (error > 0), np.inf, 0.0))

    error = np.where(is_unknown | (error > _STEEP * np.maximum(np.abs(values), 1)), np.inf, error)
    computed = types.computed(dtype)
    if function in _NEVER_ROUNDING or (function is CAST and (values == values.astype(computed)).all()):
        return Expected(values, error)
    # A library's function, or an activation, may cancel inside, and so be accurate only relative to 1.
    tolerance = ELEMENT_TYPES[computed].tolerance
    floor = tolerance / 8 if function.activation or not function.is_cheap else 0.0
    return _rounded(values, error + floor, tolerance, computed)


def _reduced(kind: str, term: Expected, shape: Shape, axes: Shape, dtype: DType) -> Expected:
    x, errors = (np.broadcast_to(part, shape) for part in term)

    def total(terms: Array) -> Array:
        return np.asarray(terms.sum(axes, keepdims=True))

    worst, computed = errors.max(axes, keepdims=True), types.computed(dtype)
    if kind in ("max", "min") or not is_float(dtype):
        return Expected(getattr(np, kind)(x, axes, keepdims=True).astype(x.dtype), worst)
    tolerance, count = ELEMENT_TYPES[computed].tolerance, x.size // worst.size
    if kind == "prod":
        values = x.prod(axes, keepdims=True)
        error = np.abs(values) * total(errors / np.abs(x) + tolerance / 32)
        # In another order, a partial product might overflow or underflow.
        error[total(np.abs(np.log2(np.abs(x)))) > finfo(computed).maxexp - 2] = np.inf
    elif kind == "squares":
        deviations = x - total(x) / count
        values = total(deviations**2)
        error = total((2 * np.abs(deviations) + errors) * errors + tolerance * x**2)
    else:
        divisor = {"sum": 1, "mean": count}[kind]
        values, error = total(x) / divisor, total(errors + tolerance * np.abs(x)) / divisor
    return _rounded(values, error, tolerance, computed)
