"""Weighs a rewrite that gives a layer more multiply-adds, to save a launch and its memory traffic."""

from ...core.capabilities import Capabilities
from ...core.element_types import STORAGE_ONLY
from ...core.layout import DType
from ..builder import Graph

_GPU_LAUNCH_SECONDS = 6e-6
#: The share of their peak that tensor cores reach on layers of the size that this concerns.
_MATRIX_EFFICIENCY = 0.4


def saves_time(graph: Graph, device: Capabilities, dtype: DType, *, products: int, saved_bytes: int) -> bool:
    """A graph with symbols may run at far larger sizes, so there the launch does not count."""
    rate = device.fma_rate
    if device.has("mma") and dtype in STORAGE_ONLY:
        rate = max(
            rate, _MATRIX_EFFICIENCY * device.cores * device.architecture.matrix_lanes * device.clock_hz
        )
    launch = _GPU_LAUNCH_SECONDS if device.kind == "gpu" and not graph.symbols else 0
    return products / rate <= launch + saved_bytes / device.memory_rate
