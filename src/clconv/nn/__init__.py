"""Internal: the network operators that `clconv` itself exports."""

from .conv import Conv1d, Conv2d, Conv3d, conv1d, conv2d, conv3d
from .linear import linear
from .norm import batch_norm, fold_batch_norm
from .pool import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from .transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold_batch_norm",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]
