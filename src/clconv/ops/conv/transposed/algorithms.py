"""Every algorithm for transposed convolution."""

from .. import algorithms as forward
from .phases import Phased

ALGORITHMS = tuple(map(Phased, forward.ALGORITHMS))
