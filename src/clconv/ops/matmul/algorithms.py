"""Every algorithm for a stack of matrix products."""

from typing import Any

from ...core.problem import Algorithm
from .batched import Batched
from .matrix_unit import MatrixUnitMatmul
from .problem import MatmulProblem

ALGORITHMS: tuple[Algorithm[MatmulProblem, Any], ...] = (Batched(), MatrixUnitMatmul())
