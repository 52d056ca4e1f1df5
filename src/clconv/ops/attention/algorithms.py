"""Every algorithm for attention."""

from typing import Any

from ...core.problem import Algorithm
from .problem import AttentionProblem

ALGORITHMS: tuple[Algorithm[AttentionProblem, Any], ...] = ()
