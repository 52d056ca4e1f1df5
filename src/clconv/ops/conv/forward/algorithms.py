"""Every convolution algorithm. The planner, the tuner and the tests all find them here."""

from . import cpu, gpu

ALGORITHMS = (*cpu.ALGORITHMS, *gpu.ALGORITHMS)
