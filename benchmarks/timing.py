"""Timers that the benchmarks share. Each gives seconds for one call."""

import math
import statistics
import time

from clconv.runtime.timing import device_seconds

__all__ = ["cuda_graph_seconds", "device_seconds", "geometric_mean", "own_seconds", "wall_seconds"]


def wall_seconds(call, finish=lambda: None, *, batch_seconds=0.02, batches=5):
    """The median of several batches of calls, by the host's clock."""
    time.sleep(0.07)  # the other side's threads may still be spinning
    call()
    finish()
    start = time.perf_counter()
    call()
    finish()
    calls = max(1, round(batch_seconds / (time.perf_counter() - start)))
    times = []
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        finish()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


def own_seconds(device, call, *, batches=5):
    """The device's time for a call that enqueues work. On a CPU it first lets other libraries' threads fall idle."""
    if device.kind == "cpu":
        time.sleep(0.2)  # OpenBLAS, which has computed the reference, spins the longest
        return wall_seconds(call, device.synchronize, batches=batches)
    return device_seconds(device, call, batches=batches)


def cuda_graph_seconds(call, *, calls=20, batches=5):
    """Replays a CUDA graph, so that the peer pays nothing for Python or for launches."""
    import torch

    for _ in range(3):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    times = []
    for _ in range(batches):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # keeps the device busy while the timed replay is submitted
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return statistics.median(times)


def geometric_mean(values):
    return math.exp(statistics.fmean(map(math.log, values)))
