"""Faults of Mesa's driver. Tests marked `kernels` meet the real ones under tools/mesa.sh; the rest use stand-ins."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.runtime import mesa_faults
from clconv.runtime.compiler import Compiler
from clconv.runtime.device import Device, compiler_of, restricted
from clconv.runtime.drivers import cl
from convolutions import error, torch_conv


def run(device, source, *scalars):
    """The four numbers that the kernel `test` leaves in a buffer that held 1, 2, 3 and 4."""
    queue, numbers = device._backend.queue, np.arange(1, 5, dtype=np.int32)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
    program = compiler_of(device).program(source)
    program.kernel("test")(queue, (1,), (1,), buffer, *scalars)
    cl.enqueue_copy(queue, numbers, buffer)
    return numbers.tolist()


@pytest.mark.kernels
@pytest.mark.parametrize(
    "loop",
    [
        "for (; i < 4; i++) { pairs[i] = pair_at(first + i); }",
        "for (; i < 4; i++) { const Pair p = pair_at(first + i); pairs[i].low = low_of(p); pairs[i].high = p.high; }",
        "while (i < 4) { pairs[i] = pair_at(first + i); i++; }",
        "do { pairs[i] = pair_at(first + i); } while (++i < 4);",
    ],
    ids=["assigned", "passed", "while", "do"],
)
def test_each_round_of_an_unrolled_loop_copies_its_own_struct(device, loop):
    source = f"""typedef struct {{ int low, high; }} Pair;
    inline Pair pair_at(int i) {{ const Pair pair = {{i, 100 * i}}; return pair; }}
    inline int low_of(const Pair pair) {{ return pair.low; }}
    kernel void test(global int *x) {{
        const int first = x[0];
        Pair pairs[4];
        int i = 0;
        {loop}
        for (int j = 0; j < 4; j++) x[j] = pairs[j].low + pairs[j].high;
    }}"""
    assert run(device, source) == [101, 202, 303, 404]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for (int i = 0; i < one; i++) sum += x[i * far];", 11),
        ("for (int j = 1; j < one; j++) { global int *p = x; for (int i = 0; i < one; i++) sum += *p++; }", 10),
        ("if (x[get_global_id(0)] == one) return; sum = x[far];", 1),
    ],
    ids=["after the last round", "in a loop without rounds", "after a return"],
)  # fmt: skip
def test_a_load_that_no_work_item_reaches_does_not_run(device, body, expected):
    source = f"""kernel void test(global int *x, long far, int one) {{
        int sum = 10;
        {body}
        x[get_global_id(0)] = sum;
    }}"""
    assert run(device, source, np.int64(2**44), np.int32(1)) == [expected, 2, 3, 4]


@pytest.mark.kernels
def test_a_do_loop_and_a_loop_inside_it_may_both_have_hints(device):
    source = """kernel void test(global int *x, int count) {
        int i = 0;
        _Pragma("unroll 1") do {
            _Pragma("unroll") for (int j = 0; j < 2; j++) x[i + j] *= 10;
        } while (++i < count);
    }"""
    assert run(device, source, np.int32(2)) == [10, 200, 30, 4]


@pytest.mark.kernels
def test_fma_and_the_functions_that_build_on_it_link(device):
    source = """kernel void test(global float *y, float x, float large) {
        y[0] = fma(x, x, -1.0f), y[1] = sin(large), y[2] = cos((float2)large).y, y[3] = tan(large);
    }"""
    x, large = 1 + 2.0**-13, 1e10
    found = np.int32(run(device, source, np.float32(x), np.float32(large))).view(np.float32)
    assert found[0] == x * x - 1  # which a rounded product would miss
    np.testing.assert_allclose(found[1:], [np.sin(large), np.cos(large), np.tan(large)], 1e-6)


@pytest.mark.kernels
def test_a_float_that_goes_through_a_half_is_rounded(device):
    source = """kernel void test(global float4 *y, float x) {
        ushort one;
        ushort2 two;
        vstore_half(x, 0, (half *)&one);
        vstore_half2((float2)(x, 2 * x), 0, (half *)&two);
        *y = (float4)(vload_half(0, (half *)&one), vload_half2(0, (half *)&two), x);
    }"""
    x = 1 + 2.0**-13
    assert np.int32(run(device, source, np.float32(x))).view(np.float32).tolist() == [1, 1, 2, x]


@pytest.mark.parametrize(
    ("platform", "version", "name", "expected"),
    [
        ("rusticl", "25.0.7-2+deb13u1", "llvmpipe (LLVM 19.1.7, 256 bits)", "struct_copies loop_hints"),
        ("rusticl", "25.0.7", "AMD Radeon RX 6800 (radeonsi, navi21)", "struct_copies loop_hints"),
        ("rusticl", "25.3.0-devel", "llvmpipe (LLVM 21.1.8)", "struct_copies loop_hints halves libclc lane_zero"),
        ("rusticl", "26.2.6-1", "llvmpipe (LLVM 22.1.8, 256 bits)", "halves libclc lane_zero"),
        ("rusticl", "26.2.6-1", "Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", "halves libclc"),
        ("Intel(R) OpenCL Graphics", "25.05.32567", "Intel(R) Arc(TM) A770 Graphics", ""),
    ],
)  # fmt: skip
def test_which_drivers_get_which_remedies(platform, version, name, expected):
    handle = SimpleNamespace(platform=SimpleNamespace(name=platform), driver_version=version, name=name)
    assert mesa_faults.remedies(handle) == [f"mesa/{n}.cl" for n in expected.split()]


@pytest.mark.thorough
def test_the_remedies_reach_every_pointer_and_change_no_result(cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        mesa_faults, "remedies", lambda handle: ["mesa/struct_copies.cl", "mesa/lane_zero.cl"]
    )
    monkeypatch.setattr(mesa_faults, "runs_skipped_loads", lambda handle: True)
    sources, compile_ = [], Compiler._compile
    monkeypatch.setattr(Compiler, "_compile", lambda *given: sources.append(given[2]) or compile_(*given))

    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((1, 5, 6, 7), np.float32), rng.standard_normal((4, 5, 2, 2), np.float32)
    y = clconv.conv2d(x, weight, algorithm="direct", device=restricted(cpu))
    assert error(y, torch_conv(x, weight)) < 1e-5
    moved = {name for text in sources for name in re.findall(r"(\w+) \+= mesa_lane_zero", str(text))}
    assert moved >= {"x", "y", "bias", "counters", "slabs", "weights", "packed", "w"}


def limit_loops(monkeypatch, rounds):
    """Makes each kernel leave its loops after so many rounds in all, as Mesa 22's llvmpipe does after 65,535."""
    program, limit = Compiler.program, "#define for(head) for (head) if (budget-- <= 0) break; else\n"

    def limited(compiler, source):
        return program(compiler, limit + source.replace("{", f"{{ int budget = {rounds};", 1))

    monkeypatch.setattr(Compiler, "program", limited)


def test_a_driver_that_ends_long_loops_is_refused_with_the_reason(cpu, monkeypatch):
    limit_loops(monkeypatch, 65_535)
    monkeypatch.setattr("clconv.runtime.loop_check.is_tested", lambda handle: False)
    with pytest.raises(clconv.Error, match=r"wrong results: .* ran 65,535 of a loop's .* Update the driver"):
        clconv.asarray(np.ones(3), device=Device(cpu._handle))
