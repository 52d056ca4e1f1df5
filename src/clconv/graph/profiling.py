"""Times the steps of a program."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..core.layout import Layout, Shape
from ..planning.choice import Choice
from ..runtime.device import Device
from ..runtime.timing import device_seconds
from .ir import Node

_PROFILED_RUNS = 7


class LayerTime(NamedTuple):
    """One row of a profile."""

    label: str
    operator: str
    shape: Shape
    algorithm: str
    launches: int
    seconds: float


def described(node: Node, layouts: Mapping[str, Layout], choice: Choice | None, launches: int) -> LayerTime:
    """A step's row, without its time."""
    shape = max((layouts[name] for name in node.outputs), key=lambda layout: layout.size).shape
    operator = node.op.name + "+residual" * ("residual" in node.inputs)
    return LayerTime(node.label, operator, shape, str(choice or ""), launches, 0.0)


def timed(calls: Sequence[Callable[[], None]], device: Device) -> list[float]:
    """The time of each step: on a GPU when it is repeated without a gap, and on a CPU within whole runs."""
    if device.kind == "gpu":
        return [device_seconds(device, call, batch_seconds=0.001, batches=2) for call in calls]

    def waited_for(call: Callable[[], None]) -> float:
        start = time.perf_counter()
        call()
        device.synchronize()
        return time.perf_counter() - start

    runs = [[waited_for(call) for call in calls] for _ in range(_PROFILED_RUNS)]
    return [statistics.median(times) for times in zip(*runs, strict=True)]
