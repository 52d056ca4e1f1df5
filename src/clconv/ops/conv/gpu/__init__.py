"""Convolution for GPUs."""

from typing import Any

from ....core.problem import Algorithm
from ..problem import ConvProblem
from .implicit_gemm import ImplicitGemm

ALGORITHMS: tuple[Algorithm[ConvProblem, Any], ...] = (ImplicitGemm(),)
