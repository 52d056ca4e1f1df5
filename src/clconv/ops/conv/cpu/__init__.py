"""Convolution for CPUs: one work-item to a task, explicit vectors, and sums that fill the registers."""

from typing import Any

from ....core.problem import Algorithm
from ..problem import ConvProblem
from .direct import Direct

ALGORITHMS: tuple[Algorithm[ConvProblem, Any], ...] = (Direct(),)
