"""Checks the arguments of the namespace's functions, and brings their arrays to the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.errors import ArgumentError, ArgumentTypeError, Error
from ..core.layout import DType, Shape
from ..filtering.errors import AxisError
from ..runtime.call import as_array
from ..runtime.device import Device
from ..runtime.device import device as find_device
from ..runtime.tensor import Axes, Tensor, upload

P = ParamSpec("P")
R = TypeVar("R")

Scalar: TypeAlias = "bool | int | float | np.generic[Any]"
SCALARS = bool, int, float, np.generic
#: The types that need no conversion.
USUAL_OPERANDS = frozenset({Tensor, bool, int, float})


class NumberRangeError(ArgumentError, OverflowError):
    """A Python number does not fit the type that it must take."""


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Where NumPy works out a shape or a type, this makes its errors clconv's, of the same built-in kinds."""
    try:
        yield
    except Error:
        raise
    except np.exceptions.AxisError as error:
        raise AxisError(f"{name}: {error}") from None
    except OverflowError as error:
        raise NumberRangeError(f"{name}: {error}") from None
    except (ValueError, ZeroDivisionError) as error:
        raise ArgumentError(f"{name}: {error}") from None
    except TypeError as error:
        raise ArgumentTypeError(f"{name}: {error}") from None


def axes_of(name: str, axis: Axes, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    with explained(name):
        return normalize_axis_tuple(axis, ndim)


def axis_of(name: str, axis: int, ndim: int) -> int:
    if not isinstance(axis, int | np.integer):
        raise ArgumentTypeError(f"{name}: axis must be an integer, not {axis!r}")
    return axes_of(name, axis, ndim)[0]


def shape_of(name: str, shape: int | Sequence[int]) -> Shape:
    with explained(name):
        return np.broadcast_to(0, shape).shape


def typed(value: Any, dtype: DType) -> "np.generic[Any]":
    """A number as a scalar of this type."""
    try:
        scalar: np.generic[Any] = dtype.type(value)
    except (OverflowError, ValueError):
        raise NumberRangeError(
            f"{value} is out of bounds for {dtype}; convert the tensor with astype"
        ) from None
    return scalar


def tensor_on(device: Device, value: Any) -> Tensor:
    """An array as a tensor. One on the host is uploaded, and one on another device is refused."""
    found = as_array("an operand", value)
    if not isinstance(found, Tensor):
        return upload(found, device)
    if found.device is not device:
        raise on_other_devices(device, found.device)
    return found


def on_other_devices(first: Device, second: Device) -> ArgumentError:
    return ArgumentError(
        f"one tensor is on {first!r} and another on {second!r}; move it with clconv.asarray(tensor, device=...)"
    )


def takes_arrays(count: int = 1) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lets a function of tensors take any arrays as its first `count` arguments, beside numbers.

    As everywhere in clconv, a first array on the host gives results on the host.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            kinds = set(map(type, arguments[:count]))
            if Tensor in kinds and kinds <= USUAL_OPERANDS:
                return function(*arguments, **options)
            operands, is_on_host = on_one_device(function.__name__, arguments[:count])
            result = function(*operands, *arguments[count:], **options)
            return on_host(result) if is_on_host else result

        return cast(Callable[P, R], call)

    return decorate


def on_one_device(name: str, values: Sequence[Any]) -> tuple[list[Any], bool]:
    """The numbers as they are and the arrays as tensors, and whether the first array was on the host."""
    found = [x if isinstance(x, (Tensor, *SCALARS)) else as_array(f"{name}'s argument", x) for x in values]
    arrays = [x for x in found if not isinstance(x, SCALARS)]
    if not arrays:
        raise ArgumentTypeError(f"{name} needs an array among its arguments; make one with asarray")
    device = next((x.device for x in arrays if isinstance(x, Tensor)), None) or find_device()
    operands = [x if isinstance(x, SCALARS) else tensor_on(device, x) for x in found]
    return operands, not isinstance(arrays[0], Tensor)


def all_on_one_device(name: str, arrays: Sequence[Any]) -> tuple[list[Tensor], bool]:
    """`on_one_device` for a list of arrays, in which a number is an array without axes."""
    if not isinstance(arrays, list | tuple):
        raise ArgumentTypeError(f"{name} needs a list or a tuple of arrays, not {type(arrays).__name__}")
    if not arrays:
        raise ArgumentError(f"{name} needs at least one array")
    return on_one_device(name, [as_array(f"{name}'s argument", x) for x in arrays])


def on_host(result: Any) -> Any:
    return result.numpy() if isinstance(result, Tensor) else type(result)(x.numpy() for x in result)
