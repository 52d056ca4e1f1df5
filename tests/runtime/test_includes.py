"""How the `#include`s of kernels are resolved."""

import pytest

import clconv
from clconv.core import source
from clconv.ops.conv import params


def test_a_header_is_included_once_by_any_path():
    text = source.include(params.__file__, "forward/gpu/gemm.cl") + source.include(
        params.__file__, "params.cl"
    )
    program = source.expanded(text)
    assert program.count("#define CONV_PARAMETERS") == program.count("#define ROLLED") == 1
    assert "#include" not in program


def test_an_error_names_its_file_and_line(device):
    """Without the macros that Python writes, the header's first use of a type fails."""
    lines = source.read(params.__file__, "params.cl").splitlines()
    line = next(
        number for number, text in enumerate(lines, 1) if text.startswith("    const global data_t *x;")
    )
    with pytest.raises(clconv.Error, match=rf"ops/conv/params\.cl:{line}:"):
        device._backend.compiler.program(source.include(params.__file__, "params.cl"))


def test_each_line_of_a_program_is_traced_to_its_file():
    program = source.expanded(
        "#define A 1\n" + source.include(params.__file__, "forward/gpu/gemm.cl") + "#define B 2\n"
    )
    lines = program.split("\n")
    assert source.origin(program, lines.index("#define B 2") + 1) == "generated.cl:3"
    for name, start in ("params.cl", "#define CONV_ARGS"), ("forward/gpu/gemm.cl", "inline Tile tile_at"):
        own, whole = (
            next(number for number, text in enumerate(texts, 1) if text.startswith(start))
            for texts in (source.read(params.__file__, name).split("\n"), lines)
        )
        assert source.origin(program, whole) == f"ops/conv/{name}:{own}"
