"""How the `#include`s of kernels are resolved."""

import pytest

import clconv
from clconv.core import source
from clconv.ops.conv import frame


def test_a_header_is_included_once_by_any_path():
    text = source.include(frame.__file__, "gpu/gemm.cl") + source.include(frame.__file__, "frame.cl")
    program = source.expanded(text)
    assert program.count("#define CONV_PARAMETERS") == program.count("#define ROLLED") == 1
    assert "#include" not in program


def test_an_error_names_its_file_and_line(device):
    """Without the macros that Python writes, the header's first use of a type fails."""
    lines = source.read(frame.__file__, "frame.cl").splitlines()
    line = next(
        number for number, text in enumerate(lines, 1) if text.startswith("    const global data_t *x;")
    )
    with pytest.raises(clconv.Error, match=rf"ops/conv/frame\.cl:{line}:"):
        device._backend.compiler.program(source.include(frame.__file__, "frame.cl"))
