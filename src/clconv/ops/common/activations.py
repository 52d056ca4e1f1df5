"""Activations as OpenCL C. A built-in one has a fast form for float32 arithmetic, which calls `activations.cl`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ...core import source
from ...core.access import WIDTHS
from ...core.activation import Activation, BuiltIn, scalar_expression
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, FLOAT64, STORAGE_ONLY, c_name
from ...core.layout import DType
from .epilogue import FusedEpilogue
from .vectors import has_ampere_ptx

_CALL = re.compile(r"_T\(")
_NUMBERS = [f"numbers.s{index}" for index in range(8)]


def for_result(fast: str, dtype: DType) -> str:
    """A fast form, made as exact as a result of this type needs."""
    return fast.replace("IS_ROUGH", str(int(dtype in STORAGE_ONLY)))


def fast_forms_source(widths: Iterable[int], device: Capabilities) -> str:
    """Defines what fast forms call, for floats of these widths."""
    constants = source.defines(IN_PTX=has_ampere_ptx(device), ON_CPU=device.kind == "cpu")
    definitions = "".join(f"DEFINE_ACTIVATIONS({c_name(FLOAT32, n)})\n" for n in sorted(set(widths)))
    return constants + source.include(__file__, "activations.cl") + definitions


def epilogue_source(activation: Activation, dtype: DType, device: Capabilities) -> str:
    """Defines `epilogue1` to `epilogue16`, each of `(x, slope, shift, z)`, for a result of type `dtype`."""
    return epilogue_with_numbers(activation, dtype, device, None)[0]


@lru_cache(maxsize=source.PARTS_KEPT)
def epilogue_with_numbers(
    activation: Activation, dtype: DType, device: Capabilities, holder: str | None
) -> tuple[str, tuple[float, ...]]:
    """`epilogue_source`, and the slopes, bounds and the like that it leaves out.

    Where the epilogue is called, the expression `holder` must be an acc8 of them. Without one, it leaves none out.
    """
    is_fused, is_ours = isinstance(activation, FusedEpilogue), isinstance(activation, BuiltIn | FusedEpilogue)
    form = activation.expression if is_fused else scalar_expression(activation)
    if isinstance(activation, BuiltIn | FusedEpilogue) and activation.fast and dtype != FLOAT64:
        form = for_result(activation.fast, dtype)
    form, numbers = source.without_numbers(form, _NUMBERS if holder and is_ours else ())
    text = fast_forms_source((1, *WIDTHS), device) if _CALL.search(form) else ""
    for n in (1, *WIDTHS):
        body = _CALL.sub(
            f"_{c_name(FLOAT32, n)}(", f"typedef acc{n} T; {form}" if is_fused else f"return ({form});"
        )
        if n > 1 and not is_ours:
            # A user's expression is about scalars: on vectors, a true comparison is -1.
            low, high = (f"epilogue{n // 2}(x.{half}, 0, 0, 0)" for half in ("lo", "hi"))
            body = f"return (acc{n})({low}, {high});"
        parameters = f"acc{n} x, acc{n} slope, acc{n} shift, acc{n} z" + ", acc8 numbers" * bool(numbers)
        text += f"inline acc{n} epilogue{n}({parameters}) {{ {body} }}\n"
        text += f"#define epilogue{n}(x, slope, shift, z) epilogue{n}(x, slope, shift, z, {holder})\n" * bool(
            numbers
        )
    return text, numbers
