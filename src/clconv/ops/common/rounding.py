"""Correctly rounded division and square roots, so that 25 / 25 is 1 on every device."""

from collections.abc import Iterable

from ...core import source
from ...core.activation import Activation
from ...core.capabilities import ROUNDED_DIVISION, Capabilities


def rounding_source(vectors: Iterable[str], device: Capabilities) -> str:
    """Defines `divide_T(x, y)` and `sqrt_T(x)` for each of these OpenCL types, such as "float" or "double4".

    The operators themselves are correctly rounded for doubles on any device, and for floats on a CPU.
    """
    plain, text = set(vectors), ""
    floats = {name for name in plain if name.startswith("float")}
    if floats and device.kind == "gpu" and device.has_rounded_division:
        text = ROUNDED_DIVISION
    elif floats and device.kind == "gpu":
        plain, text = plain - floats, source.include(__file__, "rounding.cl")
    for name in sorted(plain):
        text += f"inline {name} divide_{name}({name} x, {name} y) {{ return x / y; }}\n"
        text += f"inline {name} sqrt_{name}({name} x) {{ return sqrt(x); }}\n"
    return text


def rounding_option(activation: Activation, device: Capabilities) -> str:
    """What makes a GPU's driver round correctly in a user's own expression, such as `floor(x / 41)`, if it can."""
    divides = type(activation) is Activation and (
        "/" in activation.expression or "sqrt" in activation.expression
    )
    return ROUNDED_DIVISION * (divides and device.kind == "gpu" and device.has_rounded_division)
