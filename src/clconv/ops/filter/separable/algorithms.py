"""Every algorithm for a separable filter."""

from .box import Box
from .cpu.box import BoxStrips
from .cpu.fused import FusedStrips, TwoPassStrips
from .cpu.running_box import RunningStrips
from .gpu.fused import Fused
from .gpu.mma import Banded
from .gpu.shuffle import Shuffle
from .gpu.two_pass import TwoPass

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
