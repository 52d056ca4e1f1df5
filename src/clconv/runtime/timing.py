"""Measures how long a device takes over a call, apart from the host's share."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from ..core.recipe import Argument, Launch, Recipe, Table, ints
from .device import Device, capabilities_of
from .drivers import cl
from .plan import Plan

_DELAY = """
kernel void delay(global float *x, int rounds) {
    float value = *x;
    for (int i = 0; i < rounds; i++) value = value * value + 0.1f;
    *x = value;
}
"""
_DELAY_ROUNDS = 100_000
#: A driver's queue holds only so many launches before the host must wait.
_MAX_CALLS = 100


def device_seconds(
    device: Device, call: Callable[[], object], *, batch_seconds: float = 0.005, batches: int = 5
) -> float:
    """The median time of `call`, which enqueues work, when calls follow each other without a gap.

    On a GPU each batch queues up behind a delay and then runs back to back, as a replayed CUDA graph does.
    """
    call()
    device.synchronize()
    start = time.perf_counter()
    call()
    host_seconds = time.perf_counter() - start
    device.synchronize()
    calls = max(1, min(_MAX_CALLS, round(batch_seconds / (time.perf_counter() - start))))
    times = []
    for _ in range(batches):
        gate = _delay(device, 1.5 * calls * host_seconds) if capabilities_of(device).kind == "gpu" else None
        start = time.perf_counter()
        for _ in range(calls):
            call()
        # If the delay has run out already, the host's pace is part of the time.
        if gate is not None and gate.command_execution_status > cl.command_execution_status.COMPLETE:
            device._backend.queue.flush()
            gate.wait()
            start = time.perf_counter()
        device.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


def _delay(device: Device, seconds: float) -> "cl.Event":
    """Keeps the device busy for about that long, and returns the event that marks the end."""
    plan, each = _delay_plan(device)
    for _ in range(min(int(seconds / each), 200) + 1):
        plan.run({})
    return cl.enqueue_marker(device._backend.queue)


@cache
def _delay_plan(device: Device) -> tuple[Plan, float]:
    arguments: tuple[Argument, ...] = Table(np.float32(0).tobytes()), *ints(_DELAY_ROUNDS)
    plan = Plan(Recipe((Launch(_DELAY, "delay", arguments, (1,), (1,)),)), device)
    times = []
    for _ in range(3):
        device.synchronize()
        start = time.perf_counter()
        plan.run({})
        device.synchronize()
        times.append(time.perf_counter() - start)
    return plan, min(times)
