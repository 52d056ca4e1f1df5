"""Every algorithm for attention."""

from typing import Any

from ...core.problem import Algorithm
from .cpu import CpuAttention
from .problem import AttentionProblem
from .tiled import Tiled

ALGORITHMS: tuple[Algorithm[AttentionProblem, Any], ...] = (CpuAttention(), Tiled())
