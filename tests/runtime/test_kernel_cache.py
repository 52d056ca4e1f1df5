"""Compiled kernels on disk."""

import errno
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clconv.runtime import compiler as compiler_module
from clconv.runtime.compiler import Compiler
from clconv.runtime.files import kernel_folder

SOURCE = "kernel void one(global int *x) { *x = 1; }"


@pytest.fixture
def builds(device, tmp_path, monkeypatch):
    """How many builds a compiler that has just started needs for a source."""
    queue = device._backend.queue
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path / "a folder" / "é"))

    def count(source=SOURCE):
        compiler = Compiler(queue)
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


def test_another_drivers_binary_is_not_loaded(builds, device):
    builds()
    [path] = kernel_folder().iterdir()
    other = Compiler(device._backend.queue)
    other._identity += "another driver"
    path.rename(other.path_of(SOURCE))
    other.program(SOURCE)
    assert other.builds == 1


def test_a_full_disk_costs_only_a_warning_and_leaves_no_file(builds, monkeypatch):
    class FullFile(io.FileIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", lambda path, mode, *_: FullFile(path, mode))
    with pytest.warns(UserWarning, match="No space left on device"):
        assert builds() == 1
    assert not list(kernel_folder().iterdir())


def test_a_fragile_driver_frees_no_program_during_a_build(device, monkeypatch):
    """Freeing one then makes Intel's CPU runtime hang, but only after thousands of tries."""
    monkeypatch.setattr(compiler_module, "_PROGRAMS_IN_MEMORY", 0)
    compiler, events = Compiler(device._backend.queue), []
    compiler._is_fragile = True

    class Handle:
        def __del__(self):
            events.append("freed")

    def load(source):
        events.append("began")
        in_use.clear()  # as another thread might
        events.append("ended")
        return compiler_module.CompiledProgram(Handle(), b"", b"")

    monkeypatch.setattr(compiler, "_load_or_build", load)
    in_use = []
    in_use.append(compiler.program("first"))
    second = compiler.program("second")
    assert events == ["began", "ended"] * 2
    assert compiler.program("third") is not second
    assert events[4:] == ["freed", "began", "ended"]


FILL = """
    import numpy as np, clconv
    x = np.ones((1, 2, 50, 60), np.float32)
    means = [float(clconv.conv2d(x, np.ones((1, 2, 1, n))).mean()) for n in (1, 2)]
    print(means, clconv.device()._backend.compiler.builds)
"""


@pytest.mark.thorough
def test_four_processes_fill_one_cache(python, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        printed = list(pool.map(lambda _: python(FILL, CLCONV_CACHE_DIR=tmp_path), range(4)))
    assert all(line.startswith("[2.0, 4.0] ") for line in printed)
    assert python(FILL, CLCONV_CACHE_DIR=tmp_path) == "[2.0, 4.0] 0"


@pytest.mark.thorough
def test_a_death_in_the_middle_of_a_write_harms_no_later_process(python, tmp_path):
    die = """
        import os, pathlib, clconv
        pathlib.Path.replace = lambda path, final: (os.truncate(path, path.stat().st_size // 2), os._exit(0))
        clconv.device()._backend.compiler.program("kernel void k() {}")
        print("survived")
    """
    assert python(die, CLCONV_CACHE_DIR=tmp_path) == ""
    assert len(list(tmp_path.glob("kernels/*"))) == 1
    assert python(FILL, CLCONV_CACHE_DIR=tmp_path).startswith("[2.0, 4.0] ")
