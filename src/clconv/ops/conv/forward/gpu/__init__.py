"""Convolution for GPUs."""

from typing import Any

from .....core.problem import Algorithm
from ...problem import ConvProblem
from .depthwise import GpuDepthwise
from .grouped import Grouped
from .halo import Halo
from .image import ImageConv
from .implicit_gemm import ImplicitGemm
from .matrix_unit import MatrixUnitConv
from .mma import Mma
from .sliced_k import SlicedK
from .stem import Stem
from .subgroup import Subgroup
from .wgmma import Wgmma
from .winograd import GpuWinograd

ALGORITHMS: tuple[Algorithm[ConvProblem, Any], ...] = (
    ImplicitGemm(),
    GpuWinograd(),
    GpuDepthwise(),
    Mma(),
    Wgmma(),
    Stem(),
    Subgroup(),
    ImageConv(),
    MatrixUnitConv(),
    SlicedK(),
    Grouped(),
    Halo(),
)
