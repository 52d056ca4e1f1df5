"""Convolution for CPUs: one work-item to a core, explicit vectors, and accumulators that fill the registers."""

from typing import Any

from .....core.problem import Algorithm
from ...problem import ConvProblem
from .depthwise import CpuDepthwise
from .direct import Direct
from .planar import Planar
from .winograd import CpuWinograd, ToomCook

ALGORITHMS: tuple[Algorithm[ConvProblem, Any], ...] = (
    Direct(),
    CpuWinograd(),
    ToomCook(),
    CpuDepthwise(),
    Planar(),
)
