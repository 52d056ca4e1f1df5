"""Puts OpenCL C together: files and their `#include`s, macros, and the pieces that go in front of a kernel."""

import math
import posixpath
import re
from functools import cache
from pathlib import Path

import numpy as np

from .layout import DType

#: Inline PTX that only `sm_90a` accepts is written behind this comment mark. The compiler removes it.
SM_90A = "//sm_90a "

C_TYPES = {
    "bool": "uchar", "uint8": "uchar", "int8": "char", "uint16": "ushort", "int16": "short",
    "uint32": "uint", "int32": "int", "uint64": "ulong", "int64": "long",
    "float16": "half", "float32": "float", "float64": "double",
}  # fmt: skip

FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


_PACKAGE = Path(__file__).parents[1]
_INCLUDE = re.compile(r'^#include "([^"]+)".*\n', re.MULTILINE)
_ONCE = "#pragma once"
#: What a compiler's messages call the text that Python wrote.
_GENERATED = "generated.cl"


@cache
def read(beside: str, name: str) -> str:
    """The text of the file `name` in the folder of the module whose `__file__` is `beside`."""
    return (Path(beside).parent / name).read_text(encoding="utf-8")


@cache
def include(beside: str, name: str) -> str:
    """The `#include` line for that file. Its path starts at the package, so it is the same in every installation."""
    return f'#include "{posixpath.normpath((Path(beside).parent.relative_to(_PACKAGE) / name).as_posix())}"\n'


def expanded(text: str) -> str:
    """A program with each `#include` replaced by its file, and `#line`s so that errors name that file.

    A driver could resolve them, but its own cache would miss a change to a header, and `-I` breaks on paths with
    spaces. `#pragma once` is heeded. Conditions are not, so no `#include` may stand inside an `#if`.
    """
    included: set[str] = set()

    def expand(text: str, name: str) -> str:
        def replacement(directive: re.Match[str]) -> str:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), directive[1]))
            if path in included:
                return "\n"
            header = read(__file__, f"../{path}")
            if _ONCE in header:
                included.add(path)
            next_line = text.count("\n", 0, directive.end()) + 1
            return f'{expand(header.replace(_ONCE, ""), path)}#line {next_line} "{name}"\n'

        return f'#line 1 "{name}"\n{_INCLUDE.sub(replacement, text)}'

    return expand(text, _GENERATED)


def defines(**constants: int | str) -> str:
    return "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in constants.items()
    )


def literal(value: float) -> str:
    """An exact constant of type `sum_t`."""
    if math.isinf(value):
        return f"((sum_t){'-' * (value < 0)}INFINITY)"
    return f"REAL({float(value)!r})"


def sum_type(dtype: DType) -> DType:
    """The type in which values of `dtype` are summed."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def float_types(dtype: DType) -> str:
    """Defines `data_t` (stored), `sum_t` and `sum2` to `sum16` (computed), and loads and stores between them.

    `load(p)`, `store(value, p)` and their forms `load2` to `store16` need only an element's alignment.
    """
    computed = C_TYPES[sum_type(dtype).name]
    lines = [f"typedef {C_TYPES[dtype.name]} data_t;", f"typedef {computed} sum_t, sum1;"]
    if dtype == FLOAT64:
        lines.insert(0, "#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    lines.append("#define REAL(x) x" if dtype == FLOAT64 else "#define REAL(x) x##f")
    if dtype == FLOAT16:
        lines += ["#define load(p) vload_half(0, p)", "#define store(v, p) vstore_half(v, 0, p)"]
    else:
        lines += ["#define load(p) (*(p))", "#define store(v, p) (*(p) = (v))"]
    lines += ["#define load1 load", "#define store1 store"]
    half = "_half" if dtype == FLOAT16 else ""
    for width in (2, 4, 8, 16):
        lines += [
            f"typedef {computed}{width} sum{width};",
            f"#define load{width}(p) vload{half}{width}(0, p)",
            f"#define store{width}(v, p) vstore{half}{width}(v, 0, p)",
        ]
    return "\n".join([*lines, ""])
