"""Every algorithm for a separable filter."""

from .banded import Banded
from .box import Box
from .fused import Fused
from .shuffled import Shuffle
from .strips_box import BoxStrips
from .strips_running import RunningStrips
from .strips_weighted import FusedStrips, TwoPassStrips
from .two_pass import TwoPass

PLANE_ALGORITHMS = (
    FusedStrips(),
    TwoPassStrips(),
    BoxStrips(),
    RunningStrips(),
    Fused(),
    Shuffle(),
    Banded(),
    TwoPass(),
    Box(),
)
