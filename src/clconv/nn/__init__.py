"""Internal: the network operators that `clconv` itself exports."""

from .conv import Conv2d, conv2d
from .linear import linear
from .norm import batch_norm, fold_batch_norm
from .pool import avg_pool2d, max_pool2d
from .transposed import conv_transpose2d

__all__ = [
    "Conv2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "fold_batch_norm",
    "linear",
    "max_pool2d",
]
