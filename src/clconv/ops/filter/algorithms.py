"""Every algorithm for a separable filter."""

from .banded import Banded
from .box import Box
from .fused import Fused
from .shuffled import Shuffle
from .strips import BoxStrips, FusedStrips, TwoPassStrips
from .two_pass import TwoPass

PLANE_ALGORITHMS = (
    FusedStrips(),
    TwoPassStrips(),
    BoxStrips(),
    Fused(),
    Shuffle(),
    Banded(),
    TwoPass(),
    Box(),
)
