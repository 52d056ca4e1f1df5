"""Every algorithm for a separable filter."""

from .box import Box
from .strips import BoxStrips, FusedStrips, TwoPassStrips
from .two_pass import TwoPass

PLANE_ALGORITHMS = (FusedStrips(), TwoPassStrips(), BoxStrips(), TwoPass(), Box())
