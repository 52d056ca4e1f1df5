"""tools/cross_compile.py. The tests that need the vendors' compilers are `slow`, and .ci/cross runs them."""

from dataclasses import replace

import pytest

import cross_compile
from clconv.cli.layers import read_layers
from clconv.core.architectures import HOPPER
from clconv.core.recipe import Launch, Recipe
from clconv.planning.choice import choices
from cross import checks, workloads
from cross.compilers import MissingToolError
from cross.targets import TARGETS
from filter_sweep import problem_of
from modes import MODES, conv_problem
from training_layers import problem_for

slow = pytest.mark.slow
KERNEL = "kernel __attribute__((reqd_work_group_size(64, 1, 1))) void k(global float *x, int n) {{\n{}\n}}\n"
PLAIN = "x[get_global_id(0)] += n;"
#: Keeps COUNT values in every round of a loop.
CROWDED = """
    float v[COUNT];
    x += get_global_id(0);
    _Pragma("unroll") for (int i = 0; i < COUNT; i++) v[i] = x[64 * i];
    _Pragma("unroll 1") for (int round = 0; round < n; round++)
        _Pragma("unroll") for (int i = 0; i < COUNT; i++) v[i] = v[i] * v[(i + 7) % COUNT] + 1;
    _Pragma("unroll") for (int i = 0; i < COUNT; i++) x[64 * i] = v[i];
"""
STAGED = """
    local float staged[{} / 4];
    for (int i = get_local_id(0); i < n; i += 64) staged[i] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = staged[n - get_local_id(0)];
"""
#: For each vendor, a matrix instruction in the listing, and a kernel that has it.
PRODUCTS = {
    "gfx1100": (
        r"v_wmma_f32",
        """_Pragma("OPENCL EXTENSION cl_khr_fp16 : enable")
        const half16 a = vload16(get_global_id(0), (global half *)x);
        vstore8(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, a, (float8)0), get_global_id(0), x);""",
    ),
    "dg2": (
        r"\bdpas",
        """const int8 a = vload8(get_global_id(0), (global int *)x);
        vstore8(intel_sub_group_f16_f16_matrix_mad_k16(a, a, (float8)0), get_global_id(0), x);""",
    ),
    "sm_75": (
        r"\bmma\.sync",
        """float a = x[0], b = 0, c = 0, d = 0;
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
            : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "r"(n));
        x[get_global_id(0)] = a + b + c + d;""",
    ),
}


def builder_for(target):
    try:
        return checks.Builder(TARGETS[target].toolchain)
    except MissingToolError as error:
        pytest.skip(str(error))


@pytest.fixture
def verdict(monkeypatch, tmp_path, capsys):
    """Runs the tool on one kernel in place of clconv's. Returns what it failed with, or None."""
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))

    def run(target, body, instruction=None, front=""):
        builder_for(target)
        recipe = Recipe((Launch(front + KERNEL.format(body), "k", (), (1,), (64,)),))
        monkeypatch.setattr(cross_compile, "planned", lambda *_: [("a kernel", recipe, instruction)])
        status = cross_compile.main(["--targets", target])
        failures = [line.strip() for line in capsys.readouterr().out.splitlines() if "FAILED" in line]
        assert bool(status) == bool(failures)
        return "\n".join(failures) or None

    return run


@slow
@pytest.mark.parametrize("target", [*PRODUCTS, "strict"])
def test_a_build_error_fails(verdict, target):
    assert verdict(target, PLAIN) is None
    assert "undeclared identifier" in verdict(target, "x[0] = nowhere;")


@slow
@pytest.mark.parametrize("body", ["double d = x[0]; x[1] = d;", "x[0] = get_sub_group_id();", 'asm("");'])
def test_strict_opencl_has_no_extensions(verdict, body):
    assert "does not build" in verdict("strict", body)


@slow
@pytest.mark.parametrize("target", PRODUCTS)
def test_a_spill_fails(verdict, target):
    assert "k spills" in verdict(target, CROWDED.replace("COUNT", "160" if target == "dg2" else "288"))


@slow
@pytest.mark.parametrize(("target", "fits", "too_much"), [("strict", 32768, 32772), ("sm_75", 48128, 49152)])
def test_local_memory_past_the_limit_fails(verdict, target, fits, too_much):
    assert verdict(target, STAGED.format(fits)) is None
    assert f"{too_much} bytes of local memory" in verdict(target, STAGED.format(too_much))


@slow
@pytest.mark.parametrize("target", ["gfx1100", "dg2"])
def test_local_memory_is_read_from_each_compiler(verdict, monkeypatch, target):
    small = TARGETS[target]._replace(device=TARGETS["strict"].device)
    monkeypatch.setitem(TARGETS, target, small)
    assert "40960 bytes of local memory" in verdict(target, STAGED.format(40960))


@slow
@pytest.mark.parametrize("target", PRODUCTS)
def test_a_missing_matrix_instruction_fails(verdict, target):
    instruction, product = PRODUCTS[target]
    front = "__attribute__((intel_reqd_sub_group_size(8))) " * (target == "dg2")
    assert verdict(target, product, instruction, front) is None
    assert "no matrix instruction" in verdict(target, PLAIN, instruction)


@slow
@pytest.mark.parametrize(
    ("problem", "algorithm", "alignment"),
    [
        (conv_problem(read_layers()[10], MODES["float16"]), "mma", 128),
        (problem_for("input", read_layers()[9], "float16"), "mma", 128),
        (problem_for("weight", read_layers()[10], "float16"), "mma", 1024),
        (problem_of("4320x7680:float32:gaussian:2"), "fused", 16),
    ],
    ids=["convolution", "input gradient", "weight gradient", "blur"],
)
def test_before_hopper_a_kernel_leaves_room_for_the_compilers_own_bytes(problem, algorithm, alignment):
    """NVIDIA's compiler then adds a few bytes, aligns the kernel's array after them, and refuses more than 48 KB."""
    builder, ada = builder_for("sm_89"), TARGETS["sm_89"].device
    hopper = replace(ada, architecture=HOPPER)

    def declared(choice, device):
        launches = choice.recipe(problem, device).launches
        return max(builder.outcome(one.source).kernels[one.kernel].local_bytes for one in launches)

    on_hopper, on_ada = (choices(problem, device, algorithm) for device in (hopper, ada))
    # The weight gradient's stages never add up to just 48 KB.
    full = on_hopper[0] if alignment == 1024 else next(c for c in on_hopper if declared(c, hopper) == 49152)
    for choice in on_ada[0], *(c for c in on_ada if c.parameters == full.parameters):
        assert alignment + declared(choice, ada) <= 49152


@slow
def test_a_program_is_compiled_once(verdict, monkeypatch):
    toolchain, built = TARGETS["strict"].toolchain, []
    build = toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda *a, **k: built.append(1) or build(*a, **k))
    for body, builds in (PLAIN, 1), (f"// a comment\n{PLAIN}", 1), (PLAIN * 2, 2):
        verdict("strict", body)
        assert len(built) == builds
    monkeypatch.setattr(toolchain, "identity", lambda: "another compiler")
    verdict("strict", PLAIN)
    assert len(built) == 3


def test_each_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in "CLANG", "AMD_CLANG":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("OCLOC", str(tmp_path / "absent"))
    message = cross_compile.main(["--targets", "gfx942", "bmg", "dg2"])
    assert "for gfx942: clang is not on the path, and CLANG is not set" in message
    assert "for bmg, dg2: OCLOC names" in message


@pytest.mark.parametrize("layers", ["50", "7-3", "vgg"])
def test_unknown_layers_are_refused(capsys, layers):
    with pytest.raises(SystemExit):
        cross_compile.parse(["--layers", layers])
    assert "use rows from 0 to 49, or resnet50" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "expected"),
    [("sm_89", {r"\bmma\.sync"}), ("gfx1100", {None, "v_wmma_f32_16x16x16_b?f16"}), ("strict", {None})],
)
def test_the_defaults_are_planned_with_and_without_a_unit_and_searched_for_its_instruction(target, expected):
    options = cross_compile.parse(["--layers", "12", "--dtypes", "float16"])
    assert {instruction for *_, instruction in cross_compile.planned(TARGETS[target], options)} == expected


def test_each_pattern_of_the_sample_names_one_problem():
    options = cross_compile.parse([])
    every = workloads.problems(TARGETS["sm_89"].device, options.layers, options.passes, options.dtypes)
    assert sum(workloads.is_in_sample(label) for label, _ in every) == len(workloads._SAMPLE)
