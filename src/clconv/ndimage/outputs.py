"""Reads SciPy's `output`, which is None, a type or an array."""

from typing import Any

import numpy as np

from ..core.errors import ArgumentTypeError
from ..core.layout import DType
from ..filtering.apply import apply
from ..filtering.errors import RuntimeTypeError, RuntimeValueError
from ..filtering.filters import Filter
from ..runtime.device import DeviceSpec
from ..runtime.tensor import element_type


def output_array(output: Any, array: Any) -> Any:
    """`output` if it is an array, and None if it is a type or None."""
    if not hasattr(output, "shape") or isinstance(output, type | np.dtype):
        return None
    if tuple(output.shape) != tuple(array.shape):
        raise RuntimeValueError(f"output has shape {output.shape}, but the input has shape {array.shape}")
    return output


def result_type(output: Any, array: Any) -> DType:
    out = output_array(output, array)
    try:
        return element_type(array.dtype if output is None else output if out is None else out.dtype)
    except (ArgumentTypeError, AttributeError, ValueError) as error:
        raise RuntimeTypeError(f"output must be an array or a type of real numbers: {error}") from None


def apply_with_output(
    what: Filter, array: Any, output: Any, algorithm: str | None, device: DeviceSpec
) -> Any:
    return apply(what, array, result_type(output, array), output_array(output, array), device, algorithm)
