"""Check before trust: what is checked, when, and what becomes of the verdicts."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import clconv
from clconv.blur import problems_of_blur
from clconv.cli import main
from clconv.core.capabilities import Capabilities
from clconv.core.layout import Layout
from clconv.ops.pointwise.functions import FUNCTIONS
from clconv.planning import checking, planner
from clconv.planning.choice import choices
from clconv.runtime import files, trust, verdicts
from clconv.runtime.device import capabilities_of, compiler_of, new_compiler, restricted
from clconv.runtime.drivers import cl
from convolutions import Case
from fallback.entry_points import ENTRY_POINTS, ROWS, B, W, X, assert_close, conv2d, doubles
from fallback.faulty_driver import recorded_warnings
from gradients import input_problem, weight_problem
from graphs import compiled, on_each_kind, run
from tuning.toy import ODD_PLACE, Knobs, toy

on_a_cpu, on_a_gpu = (pytest.mark.parametrize("kind", [kind]) for kind in ("cpu", "gpu"))


@pytest.fixture(autouse=True)
def _checking(verdict_folder, monkeypatch):
    monkeypatch.setenv("CLCONV_CHECK", "1")


def launches_of(driver, kernel):
    return sum(launch.kernel == kernel for launch in driver.launched)


@pytest.mark.parametrize(
    ("platform", "name", "version", "kind", "expected"),
    [
        ("NVIDIA CUDA", "NVIDIA H100 80GB HBM3", "580.95.05", "GPU", False),
        ("NVIDIA CUDA", "NVIDIA H200", "580.65.06", "GPU", False),
        ("NVIDIA CUDA", "NVIDIA H100 PCIe", "570.86.10", "GPU", True),
        ("NVIDIA CUDA", "NVIDIA GeForce RTX 4090", "580.95.05", "GPU", True),
        ("Intel(R) OpenCL", "Intel(R) Xeon(R)", "2026.21.3.0.31_160000", "CPU", False),
        ("Intel(R) OpenCL", "Intel(R) Xeon(R)", "2024.18.7.0.11", "CPU", True),
        ("Intel(R) OpenCL Graphics", "Intel(R) Arc(TM) A770", "2026.1", "GPU", True),
        ("PoCL 5.0+debian", "cpu-skylake", "5.0+debian", "CPU", False),
        ("PoCL 7.1", "cpu-skylake", "7.1", "CPU", False),
        ("PoCL 3.1", "pthread-skylake", "3.1", "CPU", True),
        ("PoCL 8.0", "cpu-skylake", "8.0", "CPU", True),
        ("PoCL 7.1", "NVIDIA H100", "7.1", "GPU", True),
        ("rusticl", "llvmpipe", "25.0.7", "CPU", True),
        ("Oclgrind", "Oclgrind Simulator", "Oclgrind 21.10", "GPU", False),
    ],
)
def test_which_drivers_are_checked(monkeypatch, platform, name, version, kind, expected):
    monkeypatch.setattr(trust, "platform", SimpleNamespace(machine=lambda: "x86_64", system=lambda: "Linux"))
    handle = SimpleNamespace(
        platform=SimpleNamespace(name=platform, version=f"OpenCL 3.0 {platform}"), name=name,
        driver_version=version, type=getattr(cl.device_type, kind),
    )  # fmt: skip
    for value, wanted in ("", expected), ("1", True), ("off", False):
        monkeypatch.setenv("CLCONV_CHECK", value)
        assert trust.needs_checks(handle) is wanted
    monkeypatch.setenv("CLCONV_CHECK", "perhaps")
    with pytest.raises(clconv.Error, match="CLCONV_CHECK is 'perhaps'"):
        trust.needs_checks(handle)


@on_a_cpu
def test_a_kernel_is_checked_once_for_each_binary(driver, verdict_folder):
    conv2d(driver.new_device())
    assert launches_of(driver, "conv") == 3  # the check runs it twice
    conv2d(driver.new_device())
    assert launches_of(driver, "conv") == 1
    driver.rewrite = lambda source: (
        source + "kernel void another(global int *x) { *x = 1; }\n" * ("IN_C" in source)
    )
    conv2d(driver.new_device())
    assert launches_of(driver, "conv") == 3
    for damage in b"", b"[1]", b'{"failure": 7, "binaries": [], "unfinished": "2"}':
        for path in verdict_folder.glob("*.verdict"):
            path.write_bytes(damage)
        conv2d(driver.new_device())
        assert launches_of(driver, "conv") == 3


@on_a_cpu
def test_a_check_changes_no_result_and_touches_no_array_of_the_callers(driver, monkeypatch):
    def layer(device):
        x, y = (clconv.asarray(X, device=device) for _ in range(2))
        clconv.Conv2d(W, B, padding=1, device=device)(x, residual=y, out=y)
        return x.numpy(), y.numpy()

    x, checked = layer(driver.new_device())
    assert launches_of(driver, "conv") >= 3
    monkeypatch.setenv("CLCONV_CHECK", "0")
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(checked, layer(driver.new_device())[1])


@pytest.mark.parametrize("flaw", ["skip", "stray", "biased", "wrong_once", "nan_once", "unsteady"])
def test_one_bad_element_fails_the_check(own_device, flaw):
    problem = toy((1, flaw))
    choice, _ = planner.choose(problem, own_device)
    failure = checking.failure_of(problem, choice, own_device)
    assert failure.startswith("is wrong")
    assert failure.endswith(f"at {ODD_PLACE}") == flaw.endswith("once")
    assert checking.failure_of(problem, replace(choice, parameters=Knobs(1)), own_device) is None


@pytest.fixture
def own_device(device):
    """A device whose verdicts no other test sees."""
    return restricted(device)


def miscompiling(driver, call, definition, marker):
    """The kernels of `call` that hold `marker` are compiled behind a wrong definition of a built-in function."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLCONV_CHECK", "0")
        victims = {source for source in driver.sources_of(call) if marker in source}
        driver.rewrite = lambda source: (
            f"#undef {marker.strip('(')}\n#define {definition}\n" * (source in victims) + source
        )
        with pytest.raises(AssertionError, match="Not equal"):
            call(driver.new_device())
    with recorded_warnings() as warned:
        call(driver.new_device())
    assert len(warned) == 1
    assert "is wrong" in warned[0]


@on_a_cpu
def test_a_miscompiled_fused_epilogue_is_found(driver):
    miscompiling(driver, ENTRY_POINTS["onnx"], "sin(x) (cos((x) - M_PI_2_F) * 1.002f)", "sin(")


@on_a_cpu
@pytest.mark.thorough
def test_a_users_miscompiled_expression_is_found(driver):
    def call(device):
        found = clconv.conv2d(X, W, activation=clconv.Activation("x > 0 ? cbrt(x) : -1"), device=device)
        plain = torch.conv2d(*doubles(X, W)).numpy()
        assert_close(found, np.where(plain > 0, np.cbrt(plain), -1))

    miscompiling(driver, call, "cbrt(x) sqrt(x)", "cbrt(")


@on_a_gpu
@pytest.mark.thorough
def test_a_miscompiled_reduction_is_found(driver):
    miscompiling(driver, ENTRY_POINTS["softmax"], "exp(x) exp2(x)", "exp(")


@on_a_gpu
@pytest.mark.thorough
def test_a_wrong_link_between_image_layers_is_dropped(driver):
    def program():
        return compiled(driver.new_device(), lambda g, x: g.conv(g.conv(x, W), W), X, algorithm="image")

    if not capabilities_of(driver.new_device()).has("images"):
        pytest.skip("the driver has no images")
    assert [layer.launches for layer in program().layers] == [2, 1]
    driver.rewrite = lambda source: source.replace("(target, at, texel)", "(target, at, (texel).yxzw)")
    with recorded_warnings() as warned:
        unlinked = program()
    assert len(warned) == 1
    assert [layer.launches for layer in unlinked.layers] == [2, 2]
    x, w = doubles(X, W)
    assert_close(*unlinked.run_on_host([X]), torch.conv2d(torch.conv2d(x, w), w))


@on_each_kind
@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("expression", ["floor(x * 8)", "1 / x + log(x) * sin(40 * x)", "exp(30 * x)"])
def test_steps_poles_and_overflow_fail_no_sound_kernel(driver, expression, dtype):
    device = driver.new_device()
    clconv.conv2d(X.astype(dtype), W, activation=clconv.Activation(expression), device=device)
    assert launches_of(driver, "apply")
    assert not verdicts.stored_failures()


@on_each_kind
def test_an_ill_conditioned_formula_fails_no_sound_kernel(driver):
    def network(g, x):
        centred = x - g.reduce("mean", x, 1, keepdims=True)
        return g.apply("floor", 1 / centred), g.apply("equal", x * 3, x + x + x), g.apply("log", centred)

    run(driver.new_device(), network, ROWS)
    assert launches_of(driver, "reduce") == 3  # the check draws two kinds of data
    assert not verdicts.stored_failures()


@on_a_cpu
@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param("float32", marks=pytest.mark.thorough),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("float16", "float64", "int8", "uint16", "int64")
        ),
    ],
)
def test_no_sound_function_fails_its_check(driver, dtype):
    def network(g, x, y):
        forms = {name: function.form(x.dtype) for name, function in FUNCTIONS.items()}
        results = [
            g.apply(name, *(x, y)[: 1 + bool(re.search(r"\by\b", form))])
            for name, form in forms.items()
            if form
        ]
        return results + [g.reduce(kind, x, 1) for kind in ("sum", "prod", "max", "mean")]

    x = np.ones((2000, 32), dtype)
    run(driver.new_device(), network, x, x)
    assert launches_of(driver, "map") + launches_of(driver, "reduce") >= 3
    assert not verdicts.stored_failures()


def assert_each_algorithm_passes(device, dtype):
    dense, depthwise = Case(2, 32, 48, (14, 15), dtype=dtype), Case(2, 1, 1, (14, 15), groups=24, dtype=dtype)
    problems = [
        of(case) for case in (dense, depthwise) for of in (Case.problem, input_problem, weight_problem)
    ]
    image = Layout.dense((300, 400, 4), np.dtype(np.uint8 if dtype == "float16" else dtype))
    problems += problems_of_blur(image, device, sigma=3) + problems_of_blur(image, device, box_radius=5)
    for problem in problems:
        for choice in {c.algorithm: c for c in reversed(choices(problem, capabilities_of(device)))}.values():
            assert checking.failure_of(problem, choice, device) is None, f"{choice} on {problem.tuning_key()}"


@on_each_kind
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_sound_algorithm_fails_its_check(driver, dtype):
    assert_each_algorithm_passes(driver.new_device(), dtype)


@pytest.mark.nvidia
def test_no_tensor_core_kernel_fails_its_check(nvidia):
    assert_each_algorithm_passes(restricted(nvidia), "float16")


def test_a_large_problem_is_checked_on_a_small_one_with_the_same_kernels():
    capabilities = Capabilities("gpu", 48, 2e9, 1, 16, 2**16, 256, 2**32, (0, 0), frozenset())
    problem = Case(64, 64, 128, (112, 112)).problem()
    choice = choices(problem, capabilities)[0]
    trial, recipe = checking.trial_for(problem, choice, capabilities, choice.algorithm.recipe)
    assert trial.pixels < problem.pixels / 50
    assert recipe.sources == choice.recipe(problem, capabilities).sources


def test_a_problem_with_no_smaller_form_is_sampled(own_device):
    wide = Layout.dense((2100, 2100), np.dtype(np.float32))
    for flaw, fault in ("none", None), ("biased", "strays"), ("nan_once", "gave nan"), ("skip", "unwritten"):
        problem = toy((1, flaw), input=wide, output=wide)
        failure = checking.failure_of(problem, planner.ranked(problem, own_device)[0], own_device)
        assert failure is None if fault is None else fault in failure


@on_a_cpu
def test_a_plain_kernel_that_cannot_be_checked_says_so_and_gets_no_verdict(
    driver, verdict_folder, monkeypatch
):
    monkeypatch.setattr("clconv.graph.checking.MOST_CHECKED_ELEMENTS", 10)
    with pytest.warns(UserWarning, match="exp.mul unchecked .* over 10 elements"):
        ENTRY_POINTS["element_wise"](driver.new_device())
    assert not list(verdict_folder.glob("*.verdict"))


@on_a_cpu
def test_the_cache_command_lists_and_forgets_verdicts(driver, verdict_folder, monkeypatch, capsys):
    def command(*arguments):
        assert main(["cache", *arguments]) == 0
        return capsys.readouterr().out

    verdict_folder.mkdir()
    binary = verdict_folder / f"{'0' * 64}.bin"
    binary.touch()
    compiler_of(driver.new_device()).verdicts.record_failure(verdicts.Subject.build("x"), "is \x1b[2Jodd")
    monkeypatch.setattr(files, "kernel_folder", lambda: verdict_folder)
    assert "one that is ?[2Jodd" in command()
    assert json.loads(command("--clear", "--only", "verdicts", "--json"))["failed_kernels"] == []
    assert list(verdict_folder.iterdir()) == [binary]


CRASHING = """
import os, pathlib, sys, numpy as np, clconv
from clconv.graph import ProgramCache
from clconv.runtime import compiler, fallback, verdicts
folder, stage = sys.argv[1:]
verdicts.kernel_folder = lambda: pathlib.Path(folder)
usual = f"#define WIDTH {clconv.device('cpu')._backend.capabilities.vector_width}\\n"

def crashing(function, sources_of):
    def wrapped(*arguments):
        return os._exit(77) if any(usual in source for source in sources_of(*arguments)) else function(*arguments)
    return wrapped

if stage == "build":
    compiler._stored = lambda path: None
    compiler.Compiler._build = crashing(compiler.Compiler._build, lambda _, source, *rest: [source])
else:
    fallback._check = crashing(fallback._check, lambda _, subject, device: [kernel[0] for kernel in subject.kernels])
x = np.ones(64, np.float32)
program = ProgramCache("cpu").program(0, lambda g: g.output(g.input(x.shape, x.dtype) * 3))
assert (program.run_on_host([x])[0] == 3).all()
"""


@pytest.mark.thorough
@pytest.mark.parametrize("stage", ["build", "check"])
def test_a_kernel_that_ends_the_process_twice_is_passed_over(cpu, verdict_folder, stage):
    command = [sys.executable, "-c", CRASHING, verdict_folder, stage]
    assert [subprocess.run(command, timeout=120).returncode for _ in range(3)] == [77, 77, 0]
    [stored] = verdicts.stored_failures()
    assert "ended the process twice" in stored["failure"]


def test_checks_that_run_side_by_side_are_not_taken_for_crashes(device, verdict_folder):
    subject = verdicts.Subject("check", frozenset([("source", "kernel", (1,))]))
    *working, late = (new_compiler(device).verdicts for _ in range(4))
    with ExitStack() as stack:
        for process in working:
            stack.enter_context(process.watching_for_a_crash(subject))
        assert late.get(subject) == verdicts.Verdict(unfinished=2)
    assert not list(verdict_folder.glob("*.verdict"))
