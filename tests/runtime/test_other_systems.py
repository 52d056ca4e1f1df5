"""Windows, macOS and Mesa, each played by a stand-in for what its loader or driver does."""

import os
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.runtime import drivers, enqueue, intel_runtime
from clconv.runtime.device import new_compiler, restricted
from clconv.runtime.drivers import cl

VALUES = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)


def rename_platform(patch, name):
    patch.setattr(cl.Platform, "name", name)
    patch.setattr(cl.Platform, "version", "OpenCL 3.0")


@pytest.fixture(scope="module")
def mesa(cpu):
    """The CPU, opened as a device of Mesa's."""
    with pytest.MonkeyPatch.context() as patch:
        rename_platform(patch, "rusticl")
        renamed = restricted(cpu)
    renamed._backend.compiler = cpu._backend.compiler  # which knows the faults of the real driver
    return renamed


def test_windows_launches_through_the_loader_in_pyopencls_wheel(tmp_path):
    module = tmp_path / "pyopencl" / "_cl.cp312-win_amd64.pyd"
    assert enqueue.loader_path(module, is_windows=True) == "OpenCL.dll"  # as from conda, which bundles none
    (libraries := tmp_path / "pyopencl.libs").mkdir()
    for name in ("msvcp140-a4c2229b.dll", "opencl-9c0d8560.dll"):
        (libraries / name).touch()
    assert enqueue.loader_path(module, is_windows=True) == str(libraries / "opencl-9c0d8560.dll")


def test_windows_finds_intels_runtime_though_the_loader_ignores_the_environment(python, tmp_path):
    if not intel_runtime._installed(*intel_runtime._RUNTIME):
        pytest.skip("needs the cpu extra")
    code = """
        import os, sys, numpy as np, clconv
        from clconv.runtime import drivers, enqueue
        del os.environ["OCL_ICD_FILENAMES"]  # an administrator's loader does not read it
        print(drivers.platforms.__wrapped__())
        drivers.IS_WINDOWS, os.add_dll_directory = True, lambda folder: None
        print(clconv.asarray(np.arange(3)).astype(np.float32).numpy(), clconv.device().driver[:15])
    """
    printed = python(code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None, CLCONV_DEVICE=None)
    assert printed.splitlines() == ["[]", "[0. 1. 2.] Intel(R) OpenCL"]


def test_windows_has_tbb_loaded_before_it_loads_intels_runtime(monkeypatch, tmp_path):
    folder, loaded, searched = tmp_path.resolve() / "Library" / "bin", [], []
    wheels = {
        "intel-opencl-rt": ["intelocl64.dll"],
        "tbb": ["tbb12.dll", "tbbmalloc.dll", "tbbmalloc_proxy.dll"],
    }

    def get_platforms():
        finds_tbb = str(folder / "tbb12.dll") in loaded and searched == [str(folder)]
        return ["Intel's runtime"] * finds_tbb

    def files(wheel):
        return [SimpleNamespace(name=name, locate=(folder / name).absolute) for name in wheels[wheel]]

    monkeypatch.setattr(metadata, "files", files)
    monkeypatch.setattr(intel_runtime, "ctypes", SimpleNamespace(CDLL=loaded.append))
    monkeypatch.setattr(os, "add_dll_directory", searched.append, raising=False)
    monkeypatch.setattr(cl, "get_platforms", get_platforms)
    monkeypatch.setattr(drivers, "IS_WINDOWS", True)
    assert drivers.platforms.__wrapped__() == ["Intel's runtime"]
    assert "tbbmalloc_proxy.dll" not in [Path(path).name for path in loaded]  # it would replace malloc


def test_macos_shares_a_pyopencl_array_without_shared_virtual_memory(device, monkeypatch):
    array = clconv.asarray(VALUES, device=device).to_pyopencl()
    monkeypatch.delattr(cl, "SVMPointer", raising=False)
    monkeypatch.setattr(cl, "get_cl_header_version", lambda: (1, 2))
    np.testing.assert_array_equal(clconv.asarray(array).numpy(), VALUES)


def test_macos_builds_from_source_since_its_binaries_give_no_kernels(device, monkeypatch, tmp_path):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    source, real_program = "kernel void wanted(global int *x) { *x = 1; }", cl._cl._Program
    new_compiler(device).program(source)
    later = new_compiler(device)

    def program(context, *code):
        return real_program(context, *code if len(code) == 1 else ["kernel void other(global int *x) {}"])

    monkeypatch.setattr(cl._cl, "_Program", program)
    rename_platform(monkeypatch, "Apple")
    built = later.program(source)
    monkeypatch.undo()
    assert built.kernel("wanted").function_name == "wanted"


def test_a_driver_that_batches_starts_each_calls_work(mesa, monkeypatch):
    launch, held = enqueue._enqueue, []

    def flush(queue):
        while held:
            assert launch(*held.pop(0)) == 0

    monkeypatch.setattr(enqueue, "_enqueue", lambda *arguments: held.append(arguments))
    monkeypatch.setattr(cl.CommandQueue, "flush", flush)
    converted = clconv.asarray(VALUES, device=mesa).astype(np.int16)
    assert not held
    np.testing.assert_array_equal(converted.numpy(), VALUES)


def test_nvidias_and_the_cpus_drivers_are_never_flushed(device, cpu, monkeypatch):
    if not any(name in device.driver for name in ("NVIDIA", "Intel(R) OpenCL 2", "Portable")):
        pytest.skip("this driver is flushed")
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: pytest.fail("a flush"))
    for each in device, cpu:
        np.testing.assert_array_equal(clconv.asarray(VALUES, device=each).astype(np.int16).numpy(), VALUES)
    assert not drivers.needs_flush(SimpleNamespace(platform=SimpleNamespace(name="NVIDIA CUDA", version="")))


def test_mesa_22_unmaps_only_what_a_blocking_map_gave(mesa, monkeypatch):
    real_map, maps = cl.enqueue_map_buffer, []

    def map_buffer(*arguments, is_blocking=True):
        maps.append(is_blocking)
        return real_map(*arguments, is_blocking=is_blocking)

    monkeypatch.setattr(cl, "enqueue_map_buffer", map_buffer)
    monkeypatch.setattr(mesa._backend, "team", None)  # if PoCL stands in for Mesa
    np.testing.assert_array_equal(clconv.max_pool2d(VALUES, 2, 1, device=mesa), VALUES[:, :, 1:, 1:])
    assert maps
    assert all(maps)
