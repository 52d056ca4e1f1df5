"""Internal: the network operators that `clconv` itself exports."""

from .conv import Conv2d, conv2d

__all__ = ["Conv2d", "conv2d"]
