"""Puts OpenCL C together: files and their `#include`s, macros, and the pieces that go in front of a kernel."""

import math
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

#: Inline PTX that only `sm_90a` accepts is written behind this comment mark. The compiler removes it.
SM_90A = "//sm_90a "

#: For a function that caches a part of a kernel's source. A new size then costs little more than its arguments.
PARTS_KEPT = 1024

_PACKAGE = Path(__file__).parents[1]
_INCLUDE = re.compile(r'^#include "([^"]+)".*\n', re.MULTILINE)
_LINE = re.compile(r'#line (\d+) "(.+)"')
_LITERAL = re.compile(r"REAL\(([-+.\de]+)\)")
_USUAL_NUMBERS = 0, 1 / 6, 0.5, 1, 2, 3, 6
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


@lru_cache(maxsize=256)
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


def origin(program: str, line: int) -> str:
    """Where a line of an expanded program came from, as `file:line`. Lines count from 1."""
    name, number = _GENERATED, 1
    for text in program.split("\n")[: line - 1]:
        directive = _LINE.fullmatch(text)
        name, number = (directive[2], int(directive[1])) if directive else (name, number + 1)
    return f"{name}:{number}"


@lru_cache(maxsize=PARTS_KEPT)
def defines(**constants: int | str) -> str:
    return "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in constants.items()
    )


def struct(name: str, fields: Iterable[int]) -> str:
    """A constant of the struct `name`, whose fields are all integers."""
    return f"(({name}){{{', '.join(str(int(field)) for field in fields)}}})"


def without_numbers(form: str, names: Sequence[str]) -> tuple[str, tuple[float, ...]]:
    """An expression with `names` in the place of its `literal`s, as far as they reach, and the values for them.

    Kernels take those as arguments, so that a slope or a bound makes no new kernel. Usual constants stay.
    """
    given: dict[float, str] = {}

    def replacement(found: re.Match[str]) -> str:
        if abs(value := float(found[1])) in _USUAL_NUMBERS or (
            value not in given and len(given) == len(names)
        ):
            return found[0]
        return given.get(value) or given.setdefault(value, names[len(given)])

    return _LITERAL.sub(replacement, form), tuple(given)


def literal(value: float) -> str:
    """An exact constant of type `acc_t`."""
    if math.isinf(value):
        return f"((acc_t){'-' * (value < 0)}INFINITY)"
    return f"REAL({float(value)!r})"
