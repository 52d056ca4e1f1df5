"""The forward kernels' coefficients for the GPU cost model."""

from pathlib import Path

from .....core.capabilities import Capabilities
from .....core.problem import T
from ....common.gpu_costs import GpuAlgorithm
from ...problem import ConvProblem

#: What one core has of a small layer at most, in bytes of operands, and in multiply-adds times the bytes of an element.
_SMALL_BYTES = 80_000
_SMALL_WORK = 8_000_000


class ForwardGpuAlgorithm(GpuAlgorithm[ConvProblem, T]):
    coefficients_file = Path(__file__).with_name("coefficients.json")


def name_by_size(name: str, problem: ConvProblem, device: Capabilities) -> str:
    """A layer of a few microseconds has coefficients of its own: its delays add up, where a large one's overlap.

    Those say nothing of the matrix units' rate, so they cannot be scaled to another architecture.
    """
    work = problem.multiply_adds * problem.dtype.itemsize
    is_small = work <= _SMALL_WORK * device.cores and problem.least_bytes <= _SMALL_BYTES * device.cores
    return f"{name}, small" if is_small and device.architecture.is_fitted else name
