"""Faults of particular drivers, which clconv works round."""

from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.drivers import cl, is_pocl_cpu
from convolutions import error, torch_conv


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
def test_a_zero_or_an_infinity_spoils_no_other_lane(cpu, dtype, vector):
    if dtype == "f8" and not capabilities_of(cpu).has("float64"):
        pytest.skip("the device has no float64")
    x = np.array([3, 7, 0, 9, 0.3, 12, np.inf, 5, 17, 0.1, np.nan, 40, 0, 6, 0, 2.5], dtype)
    with np.errstate(invalid="ignore"):
        expected = {
            "fmod(v, 1.75f)": np.fmod(x, 1.75), "remainder(v, 1.75f)": x - 1.75 * np.rint(x / 1.75),
            "pow(v, 1.5f)": x**1.5, "powr(v, 1.5f)": x**1.5, "pown(v, 3)": x**3, "rootn(v, 3)": np.cbrt(x),
        }  # fmt: skip
    lines = "".join(f"y[{row} * vectors + i] = {call};" for row, call in enumerate(expected))
    source = f"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable
    kernel void test(global {vector} *y, const global {vector} *x) {{
        for (int i = 0, vectors = 16 / vec_step({vector}); i < vectors; i++) {{ const {vector} v = x[i]; {lines} }}
    }}"""
    found = first_array_after(source, cpu, np.zeros((len(expected), 16), dtype), x)
    np.testing.assert_allclose(found, list(expected.values()), 1e-5)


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
def test_such_a_driver_runs_the_default_with_a_warning(cpu, algorithm):
    rng, device = np.random.default_rng(0), restricted(cpu, has_barriers=False)
    x, weight = (
        rng.standard_normal((1, 19, 5, 6), np.float32),
        rng.standard_normal((37, 19, 3, 3), np.float32),
    )
    with pytest.warns(UserWarning, match=f"in place of {algorithm}.*PoCL miscompiles"):
        y = clconv.conv2d(x, weight, padding=1, algorithm=algorithm, device=device)
    assert error(y, torch_conv(x, weight, padding=((1, 1), (1, 1)))) < 1e-5
    np.testing.assert_array_equal(y, clconv.conv2d(x, weight, padding=1, device=device))
