"""Measures how long a device takes over a call, apart from the host's share."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from ..core.recipe import Argument, Launch, Recipe, Table, ints
from .device import Device, capabilities_of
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
_MAX_DELAYS = 50
#: How much longer a delay takes when the GPU slows down to keep cool.
_SLOWEST_CLOCK = 1.25


def device_seconds(
    device: Device, call: Callable[[], object], *, batch_seconds: float = 0.005, batches: int = 5
) -> float:
    """The median time of `call`, which enqueues work, when calls follow each other without a gap.

    On a GPU each batch queues up behind a busy-waiting kernel of known length and then runs back to back, as a
    replayed CUDA graph does. A slow host can only make the result longer.
    """
    call()
    device.synchronize()
    start = time.perf_counter()
    call()
    host_seconds = time.perf_counter() - start
    device.synchronize()
    seconds = time.perf_counter() - start
    calls = max(1, min(_MAX_CALLS, round(batch_seconds / seconds)))
    delays, each = 0, 0.0
    if capabilities_of(device).vector_width == 1 and calls > 1:
        delay, each = _delay_plan(device)
        delays = min(int(calls * host_seconds / each), _MAX_DELAYS) + 1

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(delays):
            delay.run({})
        for _ in range(count):
            call()
        device.synchronize()
        return time.perf_counter() - start

    # Another process can stretch the delays, and subtracting too much would flatter the call.
    idle, times = _SLOWEST_CLOCK * delays * each, []
    for _ in range(batches):
        times.append(batch(calls))
        idle = min(idle, batch(0), batch(0)) if delays else 0.0
    measured = (statistics.median(times) - idle) / calls
    return measured if measured > 0 else seconds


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
