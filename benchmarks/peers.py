"""The vendors' convolutions, each in every form that might be its fastest."""

import ctypes
import platform
from functools import cache, partial

import torch
from torch.nn import functional

from clconv.torch.transfers import tensor_of
from timing import cuda_graph_seconds, wall_seconds


def name_of(kind):
    if kind == "gpu":
        version = torch.backends.cudnn.version()
        return f"cuDNN {version // 10000}.{version // 100 % 100} (torch {torch.__version__})"
    return f"oneDNN (torch {torch.__version__}, {torch.get_num_threads()} threads)"


def forms(kind, layer, x, weight, bias, allows_tf32=False):
    """Pairs of a call and whether its result has the bias and the ReLU. Leaving them out spares the peer work."""
    x, weight, bias = (tensor_of(a).to("cuda" if kind == "gpu" else "cpu") for a in (x, weight, bias))
    x, weight = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    stride, padding, dilation = [layer.stride] * 2, list(layer.padding), [layer.dilation] * 2
    if kind == "cpu":
        return _onednn_forms(x, weight, bias, padding, stride, dilation, layer.groups)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, allows_tf32
    layouts = [(x, weight)]
    if (
        x.dtype == torch.float32 and not allows_tf32
    ):  # without tensor cores, channels first is often the faster
        layouts.append((x.contiguous(), weight.contiguous()))
    geometry = stride, padding, dilation, layer.groups
    return [(partial(functional.conv2d, *operands, None, *geometry), False) for operands in layouts]


def _onednn_forms(x, weight, bias, *geometry):
    """Channels-last, and in oneDNN's own blocks of channels. Both have their weights packed beforehand."""
    keep_freed_memory()
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
    fused = partial(
        torch.ops.mkldnn._convolution_pointwise.default, x, packed, bias, *geometry, "relu", [], None
    )
    channels, blocked = x.shape[1], x.contiguous().to_mkldnn()
    if channels >= 8:  # only a convolution's result comes in blocks
        ones = torch.ones(channels, 1, 1, 1).to_mkldnn()
        blocked = torch.mkldnn_convolution(blocked, ones, None, [0, 0], [1, 1], [1, 1], channels)
    packed = torch._C._nn.mkldnn_reorder_conv2d_weight(weight.contiguous().to_mkldnn(), *geometry)
    return [(fused, True), (partial(torch.mkldnn_convolution, blocked, packed, None, *geometry), False)]


@cache
def keep_freed_memory():
    """glibc would return each large result to the system, and the peer would pay for fresh pages on every call."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def image_of(result, index):
    return (result.to_dense() if result.is_mkldnn else result)[index].double().cpu().numpy()


def seconds(kind, call):
    with torch.no_grad():
        return cuda_graph_seconds(call, batches=3) if kind == "gpu" else wall_seconds(call, batches=3)
