"""Compiled kernels on disk."""

import pytest

from clconv.runtime.compiler import Compiler, kernel_folder

SOURCE = "kernel void one(global int *x) { *x = 1; }"


@pytest.fixture
def builds(device, tmp_path, monkeypatch):
    """How many builds a compiler that has just started needs for a source."""
    context = device._backend.context
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path / "a folder" / "é"))

    def count(source=SOURCE):
        compiler = Compiler(context, device._handle)
        assert compiler.program(source) is compiler.program(source)
        return compiler.builds

    return count


def test_a_second_process_compiles_nothing(python):
    code = """
        import numpy as np, clconv
        y = clconv.conv2d(clconv.asarray(np.ones((1, 2, 50, 60), np.float32)), np.ones((1, 2, 1, 1)))
        print(y[..., ::2].numpy().mean(), clconv.device()._backend.compiler.builds)
    """
    python(code, PYTHONHASHSEED=1)
    assert python(code, PYTHONHASHSEED=2) == "2.0 0"


def test_a_damaged_kernel_is_built_again(builds):
    assert (builds(), builds()) == (1, 0)
    [path] = kernel_folder().iterdir()
    good = path.read_bytes()
    for damaged in b"", good[: len(good) // 2], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]:
        path.write_bytes(damaged)
        assert (builds(), builds()) == (1, 0)


def test_one_kernels_file_does_not_pass_for_anothers(builds):
    builds()
    [first] = kernel_folder().iterdir()
    builds(SOURCE.replace("1", "2"))
    [second] = set(kernel_folder().iterdir()) - {first}
    first.write_bytes(second.read_bytes())
    assert builds() == 1


def test_a_folder_that_cannot_be_written_costs_only_a_warning(builds, tmp_path):
    (tmp_path / "a folder").write_text("a file is in the way, which stops even root")
    with pytest.warns(UserWarning, match="cannot keep compiled kernels.*CLCONV_CACHE_DIR"):
        assert builds() == 1
