"""Every algorithm for the weight gradient."""

from typing import Any

from ....core.problem import Algorithm
from .cpu.depthwise import CpuDepthwise
from .cpu.direct import Direct
from .cpu.winograd import Winograd
from .gpu.depthwise import GpuDepthwise
from .gpu.implicit_gemm import ImplicitGemm
from .gpu.matrix_unit import MatrixUnitGradient
from .gpu.tensor_cores import Mma, Wgmma
from .problem import WeightGradientProblem

ALGORITHMS: tuple[Algorithm[WeightGradientProblem, Any], ...] = (
    Direct(),
    Winograd(),
    CpuDepthwise(),
    ImplicitGemm(),
    GpuDepthwise(),
    Mma(),
    Wgmma(),
    MatrixUnitGradient(),
)
