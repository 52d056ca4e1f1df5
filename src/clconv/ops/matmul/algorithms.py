"""Every algorithm for a stack of matrix products."""

from typing import Any

from ...core.problem import Algorithm
from .batched import Batched
from .cpu.gemv import Gemv
from .cpu.tiled import CpuTiled
from .gpu.matrix_unit import MatrixUnitMatmul
from .gpu.tensor_cores import MmaMatmul, WgmmaMatmul
from .gpu.tiled import TiledMatmul
from .problem import MatmulProblem

ALGORITHMS: tuple[Algorithm[MatmulProblem, Any], ...] = (
    Batched(),
    CpuTiled(),
    Gemv(),
    TiledMatmul(),
    MmaMatmul(),
    WgmmaMatmul(),
    MatrixUnitMatmul(),
)
