"""Every algorithm for a `RankProblem`."""

from typing import Any

from ....core.problem import Algorithm
from .general import Chords, RadixSelect
from .histogram import Histogram
from .network import SelectionNetwork
from .non_flat import NonFlat
from .sliding import Sliding
from .sorted_tile import SortedTile
from .van_herk import VanHerk

RANK_ALGORITHMS: tuple[Algorithm[Any, Any], ...] = (
    SelectionNetwork(),
    VanHerk(),
    Chords(),
    RadixSelect(),
    Histogram(),
    Sliding(),
    SortedTile(),
    NonFlat(),
)
