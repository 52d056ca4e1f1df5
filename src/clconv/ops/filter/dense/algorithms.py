"""The algorithms of a `DenseProblem`."""

from ..fft.guard import GuardedFft
from .dense import Dense

DENSE_ALGORITHMS = Dense(), GuardedFft()
