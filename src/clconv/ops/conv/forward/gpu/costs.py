"""The forward kernels' coefficients for the GPU cost model."""

from pathlib import Path

from .....core.problem import T
from ....common.gpu_costs import GpuAlgorithm
from ...problem import ConvProblem


class ForwardGpuAlgorithm(GpuAlgorithm[ConvProblem, T]):
    coefficients_file = Path(__file__).with_name("coefficients.json")
