"""What `Tensor`'s special methods do.

Beside a NumPy array or a NumPy scalar they give way, and NumPy computes its own kind of result from a host copy.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.element_types import STORAGE_ONLY
from ..core.errors import ArgumentError, ArgumentTypeError
from ..runtime.tensor import Tensor, with_identity_answer
from . import elementwise
from .arguments import USUAL_OPERANDS, tensor_on
from .assignment import write
from .evaluation import require_broadcast

_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_ORDERINGS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}


def _operand(tensor: Tensor, other: Any) -> Any:
    """`other` as a tensor or a Python number, or None if it is not ours to handle."""
    if type(other) in USUAL_OPERANDS:
        return other
    if isinstance(other, list | tuple):
        return tensor_on(tensor.device, other)
    return other if isinstance(other, Tensor | int | float) and not isinstance(other, np.generic) else None


def _binary(name: str, *, is_reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    implementation = elementwise.IMPLEMENTATIONS[name]

    def operator(tensor: Tensor, other: Any) -> Any:
        if (other := _operand(tensor, other)) is None:
            return NotImplemented
        return implementation((other, tensor) if is_reflected else (tensor, other))

    return operator


def _in_place(name: str) -> Callable[[Tensor, Any], Any]:
    implementation = elementwise.IMPLEMENTATIONS[name]

    def update(tensor: Tensor, other: Any) -> Tensor:
        if tensor.dtype in STORAGE_ONLY and isinstance(other, Tensor) and other.dtype.itemsize >= 4:
            # The result may be a float64, which only a copy rounds to 16 bits in one step.
            require_broadcast(name, other.shape, tensor.shape)
            return write(tensor, implementation((tensor, other)))
        return implementation((tensor, other), out=tensor)

    def operator(tensor: Tensor, other: Any) -> Any:
        if (operand := _operand(tensor, other)) is not None:
            return update(tensor, operand)
        if isinstance(other, np.ndarray | np.generic):
            # Programs rely on getting a NumPy array here, but the operator's form promises a write.
            warnings.warn(
                "beside a NumPy value the tensor is not changed in place, and NumPy makes a new array from a "
                "host copy; to stay on the device, pass that value through clconv.asarray or float",
                stacklevel=3,
            )
        return NotImplemented

    return operator


def _divmod(*, is_reflected: bool) -> Callable[[Tensor, Any], Any]:
    divide, rest = (_binary(name, is_reflected=is_reflected) for name in ("floor_divide", "remainder"))

    def operator(tensor: Tensor, other: Any) -> Any:
        quotient = divide(tensor, other)
        return quotient if quotient is NotImplemented else (quotient, rest(tensor, other))

    return operator


def _equality(name: str) -> Callable[[Tensor, Any], Any]:
    """Python's containers search with `==`, so it must not raise for a tensor that is merely another one."""
    implementation, beside_others = elementwise.IMPLEMENTATIONS[name], _binary(name)

    def operator(tensor: Tensor, other: Any) -> Any:
        if not isinstance(other, Tensor):
            try:
                return beside_others(tensor, other)
            except ArgumentTypeError:  # a list of other things than numbers
                return NotImplemented
        by_identity = (tensor is other) == (name == "equal")
        try:
            return with_identity_answer(implementation((tensor, other)), by_identity)
        except ArgumentError as error:
            warnings.warn(f"{error}, so clconv compares the tensors' identities", stacklevel=3)
            return by_identity

    return operator


#: By the method's name, without its underscores.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{short: _binary(name) for short, name in (_ARITHMETIC | _ORDERINGS).items()},
    **{f"r{short}": _binary(name, is_reflected=True) for short, name in _ARITHMETIC.items()},
    **{f"i{short}": _in_place(name) for short, name in _ARITHMETIC.items()},
    "divmod": _divmod(is_reflected=False),
    "rdivmod": _divmod(is_reflected=True),
    "eq": _equality("equal"),
    "ne": _equality("not_equal"),
    "neg": elementwise.negative,
    "pos": elementwise.positive,
    "abs": elementwise.abs,
    "invert": elementwise.bitwise_invert,
}
