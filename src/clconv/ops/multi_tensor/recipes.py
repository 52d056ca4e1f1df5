"""The recipes for a formula, and for norms, over a list of arrays."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type, c_name
from ...core.layout import Array, DType
from ...core.recipe import Arguments, Launch, Operand, Recipe, Scratch, Table, struct_of
from ..common.rounding import rounding_source
from .formulas import Formula

_NUMBERS = 8
_IN_C = {
    np.add: "({} + {})", np.subtract: "({} - {})", np.multiply: "({} * {})", np.negative: "(-{})",
    np.divide: "JOIN(divide, W)({}, {})", np.sqrt: "JOIN(root, W)({})", np.maximum: "JOIN(larger, W)({}, {})",
}  # fmt: skip


class _Expression(NDArrayOperatorsMixin):
    """OpenCL C that NumPy's arithmetic builds up."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: "_Expression") -> Any:
        return _Expression(_IN_C[ufunc].format(*(operand.text for operand in operands)))


def packed_numbers(numbers: Sequence[float], dtype: DType) -> np.bytes_:
    """The first argument of a formula's launch."""
    with np.errstate(over="ignore"):
        return struct_of(*np.array([*numbers, *[0] * (_NUMBERS - len(numbers))], accumulator_type(dtype)))


def formula_recipe(
    formula: Formula, rows: Array, numbers: Sequence[float], dtype: DType, device: Capabilities
) -> Recipe:
    """A row has an array's length, and its offset in each of the operands "x0", "x1" and so on."""
    operands, (table, _) = rows.shape[1] - 1, _chunks(rows, device)
    names = [f"x{index}" for index in range(operands)] + ["shared"] * bool(formula.shared)
    arguments: Arguments = packed_numbers(numbers, dtype), Table(table.tobytes()), *map(Operand, names)
    text = _header(operands, dtype, device) + _formula_source(formula, operands)
    return Recipe((Launch(text, "apply", arguments, (len(table),), (_group(device),)),))


def norms_recipe(order: float, rows: Array, dtype: DType, device: Capabilities) -> Recipe:
    """Writes the norm of each row's array in "x0" to the vector "output"."""
    table, firsts = _chunks(rows, device)
    text = _header(1, dtype, device) + source.defines(ORDER=0 if order == np.inf else int(order))
    text += source.include(__file__, "norms.cl")
    partials = Scratch("partials", len(table) * accumulator_type(dtype).itemsize)
    first = Table(table.tobytes()), Operand("x0"), partials
    second = Table(firsts.tobytes()), partials, Operand("output")
    return Recipe(
        (
            Launch(text, "partial_norms", first, (len(table),), (_group(device),)),
            Launch(text, "norms", second, (len(rows),), (1,)),
        )
    )


def _group(device: Capabilities) -> int:
    return 1 if device.kind == "cpu" else 1 << min(device.max_group, 256).bit_length() - 1


def _chunks(rows: Array, device: Capabilities) -> tuple[Array, Array]:
    """The kernels' table, and each array's first row there, followed by the number of rows."""
    size = 2**14 if device.kind == "cpu" else 16 * _group(device)
    counts = np.maximum(-(-rows[:, 0] // size), 1)
    firsts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    table = np.repeat(rows.astype(np.int64), counts, axis=0)
    skipped = (np.arange(len(table)) - np.repeat(firsts[:-1], counts)) * size
    table[:, 0] = np.minimum(table[:, 0] - skipped, size)
    table[:, 1:] += skipped[:, None]
    return table, firsts


def _header(operands: int, dtype: DType, device: Capabilities) -> str:
    width = max(device.vector_width, 1) if device.kind == "cpu" else 1
    names = {n: c_name(accumulator_type(dtype), n) for n in {1, width}}
    return (
        access.float_types(dtype)
        + rounding_source(names.values(), device)
        + "".join(
            f"#define divide{n} divide_{name}\n#define root{n} sqrt_{name}\n" for n, name in names.items()
        )
        + source.defines(OPERANDS=operands, GROUP=_group(device), WIDTH=width)
    )


@cache
def _formula_source(formula: Formula, operands: int) -> str:
    indices = range(operands)
    numbers = [_Expression(f"(JOIN(acc, W))(numbers.n{index})") for index in range(_NUMBERS)]
    if formula.shared == "number":
        numbers[0] = _Expression("(JOIN(acc, W))(number)")
    results = formula([_Expression(f"v{index}") for index in indices], numbers)
    lines = [f"const JOIN(acc, W) v{index} = JOIN(load, W)(x{index} + i);" for index in indices]
    lines += [f"const JOIN(acc, W) y{index} = {result.text};" for index, result in enumerate(results)]
    lines += [f"JOIN(store, W)(y{index}, x{index} + i);" for index in range(len(results))]
    prologue = epilogue = ""
    if formula.shared == "number":
        prologue = "const acc_t number = load(shared + shared_offset);"
    elif formula.shared == "flag":
        prologue, epilogue = "int is_faulty = 0;", "if (is_faulty) store(REAL(1.0), shared + shared_offset);"
        lines.append("is_faulty |= JOIN(has_fault, W)(v0);")
    names = [f"x{index}" for index in indices] + ["shared"] * bool(formula.shared)
    macros = {
        "ARRAYS": ", ".join(f"global data_t *{name}, long {name}_offset" for name in names),
        "SHIFT(row)": " ".join(f"x{index} += x{index}_offset + row[{index + 1}];" for index in indices),
        "BODY(W, i)": "{ " + " ".join(lines) + " }",
        "PROLOGUE": prologue,
        "EPILOGUE": epilogue,
    }
    return source.defines(**macros) + source.include(__file__, "apply.cl")
