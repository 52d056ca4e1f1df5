"""Faults of particular drivers, which clconv works round."""

from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.runtime.device import restricted
from clconv.runtime.drivers import cl, is_pocl_cpu


def first_array_after(source, device, *arrays):
    backend = device._backend
    program = backend.compiler.program(source)
    buffers = [cl.Buffer(backend.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    program.kernel("test")(backend.queue, (1,), (1,), *buffers)
    result = np.empty_like(arrays[0])
    cl.enqueue_copy(backend.queue, result, buffers[0])
    return result


@pytest.mark.kernels
@pytest.mark.parametrize("width", [4, 8, 16])
def test_vectors_of_halves_need_only_a_halfs_alignment(cpu, width):
    # The choice keeps the load apart from its conversion, where a compiler may use an aligned move.
    source = f"""kernel void test(global half *y, const global half *x) {{
        const float{width} v = get_global_id(0) ? vload_half{width}(0, x + 1) : vload_half{width}(1, x + 3);
        for (int i = 0; i < get_global_size(0); i++) vstore_half{width}(v, i + 1, y + 1);
    }}"""
    x, expected = np.arange(64, dtype=np.float16), np.zeros(64, np.float16)
    expected[width + 1 :][:width] = x[width + 3 :][:width]
    np.testing.assert_array_equal(first_array_after(source, cpu, np.zeros_like(x), x), expected)


@pytest.mark.kernels
@pytest.mark.parametrize(("dtype", "vector"), [("f4", "float16"), ("f8", "double8"), ("f8", "double16")])
def test_fmod_of_wide_vectors(cpu, dtype, vector):
    source = f"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable
    kernel void test(global {vector} *x, const global {vector} *y) {{
        for (int i = 0; i < 256 / vec_step({vector}); i++) x[i] = fmod(x[i], y[i]);
    }}"""
    numbers = np.array([1, -1, 2, -3, 7, -8, 9, 0.5, -0.25, 2.5, -1.5, 0.9, 1e-3, 1e9, -77, 3.75], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    np.testing.assert_array_equal(first_array_after(source, cpu, x, y), np.fmod(x, y))


@pytest.mark.parametrize(
    ("version", "kind", "expected"),
    [
        ("OpenCL 3.0 PoCL 5.0+debian  Linux, None+Asserts, RELOC, SPIR, LLVM 16.0.6", "CPU", True),
        ("OpenCL 3.0 PoCL 6.0  Linux, Release", "CPU", True),
        ("OpenCL 3.0 PoCL 6.0  Linux, Release", "GPU", False),
        ("OpenCL 3.0 PoCL 7.1  Linux, Release", "CPU", False),
        ("OpenCL 3.0 LINUX", "CPU", False),
    ],
)
def test_which_drivers_miscompile_barriers(version, kind, expected):
    handle = SimpleNamespace(platform=SimpleNamespace(version=version), type=getattr(cl.device_type, kind))
    assert is_pocl_cpu(handle, before=7) is expected


@pytest.mark.parametrize("algorithm", ["implicit_gemm", "subgroup"])
def test_such_a_driver_declines_kernels_with_barriers(cpu, algorithm):
    x, weight = np.ones((1, 8, 8, 8), np.float32), np.ones((8, 8, 3, 3), np.float32)
    with pytest.raises(NotImplementedError, match="PoCL miscompiles"):
        clconv.conv2d(x, weight, algorithm=algorithm, device=restricted(cpu, has_barriers=False))
