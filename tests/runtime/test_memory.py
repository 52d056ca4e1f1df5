"""The pool, transfers, and the host's own memory on a CPU."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest

import clconv
from clconv.runtime import memory
from clconv.runtime.device import restricted
from clconv.runtime.drivers import cl
from clconv.runtime.fifo_cache import FifoCache
from clconv.runtime.tensor import empty

BYTE = np.dtype(np.uint8)


def test_a_cpu_copies_no_host_array(cpu, monkeypatch):
    x = np.random.default_rng(0).standard_normal((1, 2, 500, 500), np.float32)[:, :, ::-1, 1:]
    x.flags.writeable = False
    layer, out = clconv.Conv2d(np.ones((1, 2, 1, 1)), device=cpu), np.zeros((1, 1, 500, 499), np.float32)
    layer(x, out=out)
    out[:] = 0
    monkeypatch.setattr(cpu._backend, "_transfers", object())
    tracemalloc.start()
    try:
        layer(x, out=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < out.nbytes / 10
    np.testing.assert_allclose(out, x.sum(1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(layer(x), out, atol=1e-6)


def test_a_cpus_driver_works_in_the_hosts_own_memory(cpu):
    array = np.zeros(4099, BYTE)[3:]
    buffer = cpu._backend.memory.over(array, array.ctypes.data, array.nbytes)
    cpu._backend.memory.fill(buffer, array.nbytes, 7)
    cpu.synchronize()
    assert (array == 7).all()


def test_a_steady_user_keeps_its_blocks_however_large(device, monkeypatch):
    memory, user = restricted(device)._backend.memory, threading.Event()
    monkeypatch.setattr(memory, "_max_idle", 2**16)

    def held_after_a_step():
        blocks = [memory.buffer(2**18) for _ in range(8)]
        blocks.clear()
        memory.buffer(4)
        return memory.held_bytes

    assert held_after_a_step() < 2**18
    memory.steady_users.add(user)
    assert held_after_a_step() >= 2**21


def test_threads_that_all_start_on_a_new_device(device):
    """They allocate while the queue is busy, and each is the first to need pinned memory."""
    x, weight = np.ones((1, 2, 50, 60), np.float32), np.ones((1, 2, 1, 1))
    for _ in range(3):
        variant, layer = restricted(device), clconv.Conv2d(weight)

        def work(_, variant=variant, layer=layer):
            tensor = clconv.asarray(x, device=variant)
            results = [layer(tensor) for _ in range(20)] + [clconv.conv2d(tensor, weight)]
            return all((result.numpy() == 2).all() for result in results), variant._backend.transfers

        with ThreadPoolExecutor(8) as pool:
            are_right, transfers = zip(*pool.map(work, range(8)), strict=True)
        assert all(are_right)
        assert len(set(transfers)) == 1


def test_idle_blocks_make_way_for_a_new_one(device, monkeypatch):
    pool = restricted(device)._backend.memory
    pool.buffer(2**20)

    def fill(buffer, nbytes, byte):
        if pool.held_bytes > 2**21 + 2**19:
            raise cl.MemoryError("the device is full")

    monkeypatch.setattr(pool, "fill", fill)
    block = pool.buffer(2**21)
    assert block.size <= pool.held_bytes < 2**21 + 2**19
    with pytest.raises(MemoryError, match="has no room for"):
        pool.buffer(2**20)


def test_steady_work_reuses_its_memory(device):
    variant = restricted(device)
    layer, held = clconv.Conv2d(np.ones((1, 2, 1, 1))), []
    x = clconv.asarray(np.ones((1, 2, 50, 60), np.float32), device=variant)
    for _ in range(30):
        layer(x)
        held.append(variant._backend.memory.held_bytes)
    assert held[-1] == held[1]


def test_changing_sizes_keep_the_pool_bounded(device, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_IDLE_BYTES", 2**22)
    variant, sizes = restricted(device), np.geomspace(2**16, 2**21, 300).astype(int).tolist()
    kept = clconv.asarray(np.arange(1000), device=variant)
    for size in sizes:
        empty(variant, (size,), BYTE)
        assert variant._backend.memory.held_bytes < 2**22 + 3 * sizes[-1]
    np.testing.assert_array_equal(kept, np.arange(1000))


def test_too_much_is_refused_before_the_driver_sees_it(device):
    with pytest.raises(MemoryError, match=r"shape \(1125899906842624,\) needs.*largest buffer") as caught:
        clconv.asarray(np.broadcast_to(np.uint8(0), 2**50))
    assert isinstance(caught.value, clconv.Error)
    variant = restricted(device)
    variant._backend.memory._total = 2**20
    first = empty(variant, (700_000,), BYTE)
    with pytest.raises(MemoryError, match="has no room for"):
        empty(variant, (700_000,), BYTE)
    del first
    assert empty(variant, (700_000,), BYTE).size == 700_000


def test_a_fifo_cache_forgets_its_oldest():
    cache = FifoCache(3)
    for number in range(5):
        cache.remember(number, -number)
    assert cache == {2: -2, 3: -3, 4: -4}
    cache.forget(lambda number: number % 2 == 0)
    assert cache == {3: -3}


def test_the_host_cannot_queue_launches_without_end(device, monkeypatch):
    monkeypatch.setattr(import_module("clconv.runtime.device"), "_LAUNCHES_AHEAD", 8)
    variant = restricted(device)
    layer, x = clconv.Conv2d(np.ones((1, 2, 1, 1))), empty(variant, (1, 2, 500, 600), np.dtype(np.float32))
    layer(x)
    early = cl.enqueue_marker(variant._backend.queue)
    for _ in range(16):
        layer(x)
    assert early.command_execution_status == cl.command_execution_status.COMPLETE


def test_the_device_works_after_a_request_beyond_its_memory():
    x, weight = np.ones((1, 2, 50, 60), np.float32), np.ones((1, 2, 1, 1))
    with pytest.raises(MemoryError, match=r"\(1, 1, 2000050, 2000060\) needs 14.6 TiB"):
        clconv.conv2d(x, weight, padding=10**6)
    assert clconv.conv2d(x, weight).mean() == 2
