"""A kernel that fails is passed over, with one warning, and is not tried again."""

import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import clconv
from clconv.planning import planner, tuner
from clconv.planning.ranking import ranked
from clconv.runtime.binder import kernel_limits
from clconv.runtime.device import capabilities_of, compiler_of
from clconv.runtime.drivers import cl, is_pocl_cpu
from clconv.runtime.verdicts import stored_failures
from fallback.entry_points import ENTRY_POINTS, ROWS, B, W, X, assert_close, conv2d, transposed_in_place
from fallback.faulty_driver import FAULTS, recorded_warnings
from graphs import compiled, run

on_a_cpu, on_a_gpu = (pytest.mark.parametrize("kind", [kind]) for kind in ("cpu", "gpu"))
#: Kernels that have one source for all candidates, and the copies that many calls make on the side.
SHARED = "pack", "pack_bias", "terms", "copy"
QUICK = [
    ("conv2d", "refused", "cpu"),
    ("layer", "not launched", "gpu"),
    ("copy", "too large", "gpu"),
    ("element_wise", "not created", "cpu"),
    ("pool", "one wrong element", "cpu"),
]


def cases():
    """Every entry point meets every fault on each kind of device. CI runs a diagonal of that."""
    for row, name in enumerate(ENTRY_POINTS):
        for column, (fault, kind) in enumerate(product(FAULTS, ("cpu", "gpu"))):
            mark = pytest.mark.thorough if column == 3 * row % 10 and name != "leela" else pytest.mark.slow
            yield pytest.param(name, fault, kind, marks=() if (name, fault, kind) in QUICK else mark)


@pytest.mark.parametrize(("name", "fault", "kind"), list(cases()))
def test_every_entry_point_takes_the_next_choice(driver, each_kind, name, fault):
    if name in ("copy", "gradient_magnitude") and not capabilities_of(each_kind).has_barriers:
        pytest.skip("its only other kernel is a GPU's, which PoCL runs rightly only from version 7")
    call = ENTRY_POINTS[name]
    victims = driver.sources_of(call, () if name == "copy" else SHARED)
    driver.fail(fault, victims.__contains__)
    device = driver.new_device()
    with recorded_warnings() as warned:
        call(device)
    # Some entry points take several steps or programs, each of which warns once.
    assert 1 <= len(warned) <= {"gradient_magnitude": 3, "training": 2}.get(name, 1)
    assert re.search(FAULTS[fault], warned[0])

    for is_new in False, True:
        device = driver.new_device() if is_new else device
        driver.launched.clear()
        call(device)  # a warning would be an error
        assert driver.launched
        assert victims.isdisjoint(launch.source for launch in driver.launched)
    assert victims.isdisjoint(driver.compiled)


@on_a_gpu
@pytest.mark.parametrize(
    ("name", "most"),
    [("softmax", 16), *(pytest.param(name, 64, marks=pytest.mark.slow) for name in ENTRY_POINTS)],
)
def test_work_groups_shrink_to_each_kernels_own_limit(driver, name, most):
    def largest_group():
        ENTRY_POINTS[name](driver.new_device())
        return max(math.prod(launch.group_size) for launch in driver.launched)

    is_too_large = largest_group() > most
    driver.limits = lambda launch: (most, 0)
    with recorded_warnings() as warned:
        assert largest_group() <= most
    assert any(f"the driver allows this kernel {most}" in message for message in warned) == is_too_large


@on_a_cpu
@pytest.mark.parametrize("name", ["layer", "onnx"])
def test_a_packer_that_does_not_launch_gets_smaller_work_groups(driver, name):
    driver.status = lambda launch: -5 * (launch.kernel.startswith("pack") and launch.group_size[0] > 16)
    with recorded_warnings() as warned:
        ENTRY_POINTS[name](driver.new_device())
    assert len(warned) == 1
    assert {launch.kernel for launch in driver.launched} >= {"pack", "pack_bias"}


@on_a_cpu
@pytest.mark.thorough
def test_a_late_launch_that_fails_does_not_add_the_residual_twice(driver):
    transposed_in_place(driver.new_device())
    first, *_, last = (launch for launch in driver.launched if launch.kernel == "conv")
    assert first.source != last.source
    driver.fail("not launched", lambda source: source == last.source)
    with recorded_warnings() as warned:
        transposed_in_place(driver.new_device())
    assert len(warned) == 1


@on_a_gpu
def test_few_siblings_are_compiled_before_another_algorithm(driver):
    conv2d(driver.new_device())
    default = next(launch for launch in driver.launched if launch.kernel == "conv")
    file = re.findall('#include ".*"', default.source)[-1]
    driver.fail("refused", lambda source: file in source)
    layer = clconv.Conv2d(W, B, padding=1, device=(device := driver.new_device()))
    name = layer.algorithms(X)[0]
    with recorded_warnings():
        conv2d(device)
    assert len({source for source in driver.compiled if file in source}) <= 10
    explained = layer.explain(X)
    assert f"why:       the next choice, since {name}(" in explained
    assert f"algorithm: {name}" not in explained


@on_a_gpu
@pytest.mark.thorough
def test_a_named_algorithm_tries_its_other_parameters_and_then_raises(driver):
    name, file = "implicit_gemm", "implicit_gemm.cl"
    victims = driver.sources_of(lambda device: conv2d(device, algorithm=name), SHARED)
    driver.fail("refused", victims.__contains__)
    with recorded_warnings() as warned:
        conv2d(driver.new_device(), algorithm=name)
    assert len(warned) == 1
    assert all(file in launch.source for launch in driver.launched if launch.kernel == "conv")

    driver.fail("refused", lambda source: file in source)
    for _ in range(2):
        with pytest.raises(
            clconv.Error, match=f"no kernel for conv2d .*{name}.*stand-in.*leave algorithm= out"
        ):
            conv2d(driver.new_device(), algorithm=name)
    assert not driver.compiled


@on_a_cpu
def test_when_no_kernel_is_left_the_error_says_why(driver):
    driver.fail("refused", lambda source: "top_k.cl" in source)
    with pytest.raises(
        clconv.Error, match=r"no kernel for topk works .*the stand-in refuses.*clconv cache --clear"
    ):
        run(driver.new_device(), lambda g, x: g.top_k(x, 3, 1), ROWS)


@on_a_cpu
def test_a_tuned_winner_that_fails_later_is_passed_over(driver, monkeypatch):
    device = driver.new_device()
    problem, _ = clconv.Conv2d(W, B, padding=1, device=device)._problem(X)
    monkeypatch.setattr(tuner, "_LONG_SECONDS", 0)
    monkeypatch.setattr(tuner, "device_seconds", lambda *arguments, **keywords: 1.0)
    winner = tuner.tune(problem, device, limit=1).winner.choice
    assert planner.choose(problem, device)[1].startswith("tuned")
    source = winner.recipe(problem, capabilities_of(device)).launches[-1].source
    driver.fail("not launched", source.__eq__)
    device = driver.new_device()
    with recorded_warnings() as warned:
        conv2d(device)
    assert len(warned) == 1
    assert str(winner) in warned[0]
    # The tuner does not run it again either.
    assert "does not launch" in tuner.tune(problem, device, limit=1, again=True).default.failure
    assert ranked(problem, device)[0] == winner


@on_a_gpu
@pytest.mark.thorough
def test_a_profile_lists_the_kernels_that_took_over(driver):
    def program(device):
        return compiled(device, lambda g, x: g.conv(x, W, B), X)

    victims = driver.sources_of(lambda device: program(device).run([X]), SHARED)
    driver.fail("not launched", victims.__contains__)
    unrun = program(driver.new_device())
    planned = unrun.layers[0].algorithm
    with recorded_warnings():
        assert unrun.profile([X])[0].algorithm != planned


@on_a_cpu
def test_threads_that_meet_one_failure_all_get_right_results(driver):
    def program(device):
        return compiled(device, lambda g, x: g.apply("exp", x) * 3, ROWS)

    driver.fail("not launched", driver.sources_of(lambda device: program(device).run([ROWS])).__contains__)
    shared, start = program(driver.new_device()), threading.Barrier(4)

    def work(_):
        start.wait()
        return shared.run_on_host([ROWS])[0]

    with recorded_warnings() as warned, ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(4)):
            assert_close(found, 3 * np.exp(ROWS))
    assert len(warned) == 1


# What is no fault of the kernel.


def assert_nothing_is_held_against(driver, device, victims):
    driver.rewrite, driver.status = (lambda source: source), (lambda launch: 0)
    driver.launched.clear()
    conv2d(device)
    assert victims <= {launch.source for launch in driver.launched}
    assert not stored_failures()


@on_a_cpu
@pytest.mark.parametrize("checks", ["0", "1"])
@pytest.mark.parametrize("trouble", ["no memory to launch", "no memory to build", "Ctrl-C", "a dead driver"])
def test_passing_trouble_is_raised_and_not_remembered(driver, monkeypatch, verdict_folder, trouble, checks):
    victims = driver.sources_of(conv2d, SHARED)
    monkeypatch.setenv("CLCONV_CHECK", checks)
    device, raised = driver.new_device(), MemoryError

    def interrupt(launch):
        if launch.source in victims:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        if trouble == "no memory to launch":
            driver.status = lambda x: cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE * (x.source in victims)
        elif trouble == "no memory to build":
            driver.rewrite = lambda source: (
                "#error LLVM ERROR: out of memory\n" if source in victims else source
            )
        elif trouble == "Ctrl-C":
            driver.status, raised = interrupt, KeyboardInterrupt
        else:
            driver.fail("not launched", victims.__contains__)
            patch.setattr("clconv.runtime.compiler.launcher", lambda *arguments: lambda: -5)
            raised = clconv.Error
        for _ in range(3):
            with pytest.raises(raised):
                conv2d(device)
    assert_nothing_is_held_against(driver, device, victims)


@on_a_cpu
def test_a_launch_that_fails_only_once_is_not_held_against_the_kernel(driver):
    victims, statuses = driver.sources_of(conv2d, SHARED), [cl.status_code.OUT_OF_RESOURCES]
    driver.status = lambda launch: statuses.pop() if statuses and launch.source in victims else 0
    device = driver.new_device()
    conv2d(device)
    assert not statuses
    assert_nothing_is_held_against(driver, device, victims)


@on_a_cpu
def test_a_plan_that_has_run_before_raises_and_is_kept(driver):
    victims, device = driver.sources_of(conv2d, SHARED), driver.new_device()
    conv2d(device)
    driver.fail("not launched", victims.__contains__)
    with pytest.raises(clconv.Error, match="OUT_OF_RESOURCES"):
        conv2d(device)
    assert_nothing_is_held_against(driver, device, victims)


@on_a_cpu
def test_a_users_expression_that_cannot_compile_tries_no_other_kernel(driver):
    device = driver.new_device()
    with pytest.raises(clconv.Error, match="cannot compile"):
        conv2d(device, activation=clconv.Activation("pow(x)"))
    assert len({source for source in driver.compiled if "pow(" in source}) == 2
    assert compiler_of(device).still_works()


@on_a_gpu
def test_the_real_drivers_refusal_of_a_launch_leads_to_the_next_choice(driver):
    """A kernel with this attribute can only be launched with one work-item."""
    victims = driver.sources_of(ENTRY_POINTS["element_wise"])
    attribute = "#define KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1)))\n"
    driver.rewrite = lambda s: s.replace("#define KERNEL kernel\n", attribute) if s in victims else s
    with recorded_warnings() as warned:
        ENTRY_POINTS["element_wise"](driver.new_device())
    assert "does not launch" in warned[0]


def test_a_kernels_own_limits_come_from_its_driver(cpu):
    source = """kernel void staged(global int *x) {
        local int kept[1000];
        kept[x[0]] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        x[1] = kept[x[2]];
    }"""
    most_items, local_bytes = kernel_limits(compiler_of(cpu).program(source).kernel("staged"), cpu._handle)
    assert 1 <= most_items <= cpu._handle.max_work_group_size
    assert local_bytes >= 4000 or (local_bytes == 0 and is_pocl_cpu(cpu._handle, before=7))
