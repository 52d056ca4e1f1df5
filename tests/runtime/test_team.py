"""The threads that run PoCL's kernels in the driver's place."""

import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from onnx import helper

import clconv
import clconv.onnx
from clconv.core.recipe import Launch, Operand, Table, longs, struct_of
from clconv.runtime import binder
from clconv.runtime.binder import Binder, TensorSlot
from clconv.runtime.device import Device, device_of_queue
from clconv.runtime.drivers import cl, is_pocl_cpu
from clconv.runtime.team import team as starting
from clconv.runtime.team.team import Team, start_team

pytestmark = pytest.mark.kernels

# Each step reads what other work-groups wrote in the step before, and adds to what its own array held. So a
# work-group that runs early, twice or never changes the result.
SOURCE = """
typedef struct { long shift, factor, rounds; } Terms;
kernel void blend(global uint *y, long y_offset, const global uint *x, long x_offset, Terms terms, global uint *table) {
    const long i = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
    uint value = x[x_offset + (i + terms.shift) % 720];
    for (volatile long round = 0; round < terms.rounds * (i % 3); round++) {}
    y[y_offset + i] += value * (uint)terms.factor + table[i % 4];
}
kernel void halve(global float *y, long y_offset) { y[y_offset + get_global_id(0)] *= 0.5f; }
"""
TABLE = np.array([3, 5, 7, 11], np.uint32)
#: The work-groups of each step, the work-items in each, and the length of its idle loop.
STEPS = [
    ((720,), (1,), 300), ((1,), (1,), 0), ((3, 4, 5), (1, 1, 1), 5000), ((2,), (1,), 0), ((5, 7), (4, 2), 100),
    ((720,), (1,), 0), ((7,), (1,), 20000),
]  # fmt: skip


@pytest.fixture(scope="module")
def pocl(cpu):
    if not is_pocl_cpu(cpu._handle):
        pytest.skip("only PoCL has a team")
    assert cpu._backend.team
    return cpu


def with_team(pocl, size):
    device = Device(pocl._handle, cl.CommandQueue(pocl._backend.context))
    device._backend.use_team(Team(device._backend.queue, pocl._backend.compiler, size))
    return device


@pytest.fixture(scope="module")
def crowded(pocl):
    """Where there are fewer than seven cores, its members are interrupted at any point."""
    return with_team(pocl, 7)


def mixer(device):
    launches = []
    for index, (groups, group_size, rounds) in enumerate(STEPS):
        arguments = Operand("ab"[index % 2]), Operand("ba"[index % 2])
        arguments += struct_of(*longs(101 * index + 1, 2 * index + 3, rounds)), Table(TABLE.tobytes())
        launches.append(
            (Launch(SOURCE, "blend", arguments, groups, group_size), lambda x: TensorSlot(x.name))
        )
    return Binder(launches, device)


def assert_mixes(device, runs, parts=(None,)):
    expected = np.random.default_rng(0).integers(2**31, size=(2, 720), dtype=np.uint32)
    tensor, steps = clconv.asarray(expected, device=device), mixer(device)
    steps.bind({"a": tensor[0], "b": tensor[1]}, None)
    for _ in range(runs):
        for part in parts:
            steps.enqueue(part)
        for index, (groups, group_size, _) in enumerate(STEPS):
            i = np.arange(math.prod(groups + group_size))
            read = expected[1 - index % 2, (i + 101 * index + 1) % 720]
            expected[index % 2, i] += read * np.uint32(2 * index + 3) + TABLE[i % 4]
    np.testing.assert_array_equal(tensor.numpy(), expected)


@pytest.fixture
def drivers_launches(monkeypatch):
    """Gains an entry for each launch that a new binder gives to the driver."""
    launched, real = [], binder.launcher

    def launcher(*arguments):
        call = real(*arguments)
        return lambda: launched.append(call) or call()

    monkeypatch.setattr(binder, "launcher", launcher)
    return launched


@pytest.mark.parametrize(
    "parts", [[None], [slice(0, 2), slice(2, 2), slice(2, 7)]], ids=["whole", "in parts"]
)
def test_each_work_group_runs_once_and_steps_keep_their_order(crowded, drivers_launches, parts):
    assert_mixes(crowded, 200, parts)
    assert len(drivers_launches) <= len(STEPS)


def test_members_that_fall_asleep_between_all_steps(crowded, monkeypatch):
    for name in "linger", "share", "waking_share":
        monkeypatch.setattr(crowded._backend.team.header, name, 1)
    assert_mixes(crowded, 200)


def test_members_that_never_start(pocl):
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        device = with_team(pocl, 5)
    assert_mixes(device, 20)


def test_threads_take_turns_to_lead(crowded):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_mixes, [crowded] * 3, [50] * 3))


def test_a_step_takes_only_the_members_that_its_work_is_worth(crowded, monkeypatch):
    steps, header = mixer(crowded), crowded._backend.team.header
    monkeypatch.setattr(header, "waking_share", 1)
    steps.bind(dict.fromkeys("ab", clconv.asarray(np.zeros(720, np.uint32), device=crowded)), None)
    steps.enqueue()
    for index, shares, width in (0, 0.5, 1), (0, 3, 3), (0, 100, 7), (3, 100, 2):
        steps._job._steps[index].work = int(shares * header.share)
        steps.enqueue(slice(index, index + 1))
        assert header.width == width


def test_a_layer_gives_the_same_bits_as_under_the_driver(crowded, drivers_launches):
    rng = np.random.default_rng(1)
    layer = clconv.Conv2d(rng.standard_normal((24, 16, 3, 3), np.float32), padding=1, device=crowded)
    x = rng.standard_normal((2, 16, 40, 41), np.float32)
    expected = layer(x)
    assert drivers_launches
    drivers_launches.clear()
    for _ in range(20):
        np.testing.assert_array_equal(layer(x), expected)
    assert not drivers_launches


def halver(device):
    return Binder(
        [(Launch(SOURCE, "halve", (Operand("y"),), (64,), (1,)), lambda x: TensorSlot("y"))], device
    )


def test_the_callers_flushing_of_subnormals_neither_applies_nor_is_lost(pocl):
    torch = pytest.importorskip("torch")
    steps, tensor = halver(pocl), clconv.asarray(np.full(64, 2.0**-130, np.float32), device=pocl)
    steps.bind({"y": tensor}, None)
    steps.enqueue()
    assert torch.set_flush_denormal(True)
    try:
        steps.enqueue()
        flushed = np.float32(2.0**-126) * np.float32(0.5)
    finally:
        torch.set_flush_denormal(False)
    assert flushed == 0
    assert (tensor.numpy() == 2.0**-132).all()


def test_a_users_commands_and_buffers_on_the_same_queue(pocl):
    steps = halver(pocl)
    for _ in range(5):
        queue = clconv.asarray([0.0], device=pocl).to_pyopencl().queue
        theirs = cl.array.zeros(queue, 2**20, np.float32)
        theirs.fill(np.float32(6))
        steps.bind({"y": clconv.asarray(theirs)[-64:]}, None)
        steps.enqueue()
        assert theirs.get()[-65:].tolist() == [6] + [3] * 64


def test_a_users_own_queue_is_left_to_the_driver(pocl):
    assert device_of_queue(cl.CommandQueue(pocl._backend.context))._backend.team is None


def test_freed_blocks_are_let_go_and_new_ones_are_found(pocl):
    device = with_team(pocl, 1)
    memory, steps = device._backend.memory, halver(device)
    kept = clconv.asarray(np.ones(64, np.float32), device=device)
    for size in range(1, 6):
        tensor = clconv.asarray(np.full(1000 * size, size, np.float32), device=device)
        steps.bind({"y": tensor}, None)
        steps.enqueue()
        assert tensor.to_pyopencl().get()[63:65].tolist() == [size / 2, size]
        del tensor
        memory._free_idle()
        assert list(memory._retained) == list(memory._addresses) == [kept._buffer.int_ptr]


def test_local_memory_is_left_to_the_driver(pocl, drivers_launches):
    text = """kernel void turn(global int *y, long offset) {
        local int shared[4];
        shared[get_local_id(0)] = y[get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_local_id(0)] = shared[(get_local_id(0) + 1) % 4];
    }"""
    tensor = clconv.asarray(np.arange(4, dtype=np.int32), device=pocl)
    steps = Binder([(Launch(text, "turn", (Operand("y"),), (1,), (4,)), lambda x: TensorSlot("y"))], pocl)
    steps.bind({"y": tensor}, None)
    for _ in range(3):
        steps.enqueue()
    assert (tensor.numpy().tolist(), len(drivers_launches)) == ([3, 0, 1, 2], 3)


@pytest.mark.thorough
def test_a_network_runs_without_the_driver(pocl, drivers_launches):
    """One kernel that needs the driver would hand it the whole network. Pools' kernels declare local memory."""
    nodes = [
        helper.make_node("Softmax", ["x"], ["a"], axis=1),
        helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("AveragePool", ["b"], ["y"], kernel_shape=[64, 64], strides=[64, 64]),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, list("nchw"))] for name in "xy"]
    model = helper.make_model(helper.make_graph(nodes, "pools", *ends)).SerializeToString()
    session = clconv.onnx.InferenceSession(model, device=pocl)
    feed = {"x": np.ones((1, 4, 256, 256), np.float32)}
    session.run(None, feed)
    drivers_launches.clear()
    np.testing.assert_allclose(session.run(None, feed)[0], np.full((1, 4, 2, 2), 0.25), 1e-6)
    assert not drivers_launches


def test_a_library_that_is_gone_leaves_the_job_to_the_driver(pocl, drivers_launches, tmp_path):
    device = with_team(pocl, 1)
    device._backend.team._folder = tmp_path
    assert_mixes(device, 3)
    assert len(drivers_launches) == 3 * len(STEPS)


def test_a_failed_self_test_warns(pocl, monkeypatch):
    real = starting.step_of
    monkeypatch.setattr(starting, "step_of", lambda groups, size: real(groups[:2], size))
    with pytest.warns(UserWarning, match="PoCL's threads.*wrong results.*CLCONV_TEAM=0"):
        assert start_team(pocl._backend.queue, pocl._backend.compiler, 2) is None


def test_a_users_settings(pocl, monkeypatch):
    arguments = pocl._backend.queue, pocl._backend.compiler, 1
    for value, pins in ("0", False), ("1", True):
        monkeypatch.setenv("POCL_AFFINITY", value)
        assert start_team(*arguments).header.pins == pins
    monkeypatch.setenv("CLCONV_TEAM", "0")
    assert start_team(*arguments) is None


def test_members_sleep_when_idle_with_the_mask_that_they_were_given(pocl):
    before = set(threading.enumerate())
    device = with_team(pocl, 3)
    members = [thread.native_id for thread in set(threading.enumerate()) - before]
    masks = [os.sched_getaffinity(0), {max(os.sched_getaffinity(0))}]
    for member, mask in zip(members, masks, strict=True):
        os.sched_setaffinity(member, mask)
    assert_mixes(device, 20)
    # One member may still be waking the other, which is pinned until it runs.
    expected, deadline = [("S", mask) for mask in masks], time.monotonic() + 60
    while (found := list(map(_state_and_mask, members))) != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert found == expected


def _state_and_mask(thread):
    state = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()[0]
    return state, os.sched_getaffinity(thread)


@pytest.mark.thorough
def test_a_process_within_one_core(pocl, python):
    code = """
        import os, threading, numpy as np
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        import clconv
        layer, x = clconv.Conv2d(np.ones((8, 8, 1, 1), np.float32)), np.ones((1, 8, 300, 300), np.float32)
        print({layer(x).mean().item() for _ in range(3)}, threading.active_count())
    """
    device = {"CLCONV_DEVICE": clconv.devices().index(pocl)}
    assert python(code, POCL_CPU_MAX_CU_COUNT=None, **device) == "{8.0} 1"
    assert python(code, POCL_CPU_MAX_CU_COUNT=3, **device) == "{8.0} 3"
