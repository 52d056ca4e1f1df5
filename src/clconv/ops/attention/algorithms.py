"""Every algorithm for attention."""

from typing import Any

from ...core.problem import Algorithm
from .cpu import CpuAttention
from .matrix_unit import MatrixUnitAttention
from .nvidia.flash import MmaAttention, WgmmaAttention
from .problem import AttentionProblem
from .tiled import Tiled

ALGORITHMS: tuple[Algorithm[AttentionProblem, Any], ...] = (
    CpuAttention(),
    Tiled(),
    MmaAttention(),
    WgmmaAttention(),
    MatrixUnitAttention(),
)
