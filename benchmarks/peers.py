"""The vendors' convolutions with bias and ReLU, each in every form that might be its fastest."""

from functools import partial

import torch
from torch.nn import functional

from timing import cuda_graph_seconds, wall_seconds


def name_of(kind):
    if kind == "gpu":
        version = torch.backends.cudnn.version()
        return f"cuDNN {version // 10000}.{version // 100 % 100} (torch {torch.__version__})"
    return f"oneDNN (torch {torch.__version__}, {torch.get_num_threads()} threads)"


def forms(kind, layer, x, weight, bias, allows_tf32=False):
    """Pairs of a call and whether its result has the bias and the ReLU."""
    geometry = [layer.stride] * 2, list(layer.padding), [layer.dilation] * 2, layer.groups
    x, weight, bias = (
        torch.from_numpy(array).to("cuda" if kind == "gpu" else "cpu") for array in (x, weight, bias)
    )
    x, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    if kind == "gpu":
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, allows_tf32
        # cuDNN is often faster without the bias and the ReLU, and then it is timed without them.
        return [
            (partial(functional.conv2d, x, weight, None, *geometry), False),
            (partial(torch.cudnn_convolution_relu, x, weight, bias, *geometry), True),
        ]
    stride, padding, dilation, groups = geometry
    geometry = padding, stride, dilation, groups
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
    fused = torch.ops.mkldnn._convolution_pointwise.default
    return [(partial(fused, x, packed, bias, *geometry, "relu", [], None), True)]


def seconds(kind, call):
    with torch.no_grad():
        return cuda_graph_seconds(call, batches=3) if kind == "gpu" else wall_seconds(call, batches=3)
