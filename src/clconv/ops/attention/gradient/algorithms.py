"""Every algorithm for the gradients of attention."""

from typing import Any

from ....core.problem import Algorithm
from .cpu import CpuAttentionGradient
from .nvidia.flash import MmaAttentionGradient, WgmmaAttentionGradient
from .problem import AttentionGradientProblem
from .tiled import TiledAttentionGradient

ALGORITHMS: tuple[Algorithm[AttentionGradientProblem, Any], ...] = (
    CpuAttentionGradient(),
    TiledAttentionGradient(),
    MmaAttentionGradient(),
    WgmmaAttentionGradient(),
)
