"""Every algorithm for attention."""

from typing import Any

from ...core.problem import Algorithm
from .cpu import CpuAttention
from .nvidia.flash import MmaAttention, WgmmaAttention
from .problem import AttentionProblem
from .tiled import Tiled

ALGORITHMS: tuple[Algorithm[AttentionProblem, Any], ...] = (
    CpuAttention(),
    Tiled(),
    MmaAttention(),
    WgmmaAttention(),
)
