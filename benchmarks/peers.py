"""The vendors' convolutions, each in every form that might be its fastest."""

import ctypes
import math
import platform
import time
from functools import cache, partial

import torch
from torch.nn import functional

from clconv.torch.element_types import tensor_of
from timing import cuda_graph_seconds, wall_seconds


def name_of(kind):
    if kind == "gpu":
        version = torch.backends.cudnn.version()
        return f"cuDNN {version // 10000}.{version // 100 % 100} (torch {torch.__version__})"
    return f"oneDNN (torch {torch.__version__}, {torch.get_num_threads()} threads)"


def forms(kind, layer, x, weight, bias, allows_tf32=False):
    """Pairs of a call and whether its result has the bias and the ReLU. Leaving them out spares the peer work."""
    x, weight, bias = (tensor_of(a).to("cuda" if kind == "gpu" else "cpu") for a in (x, weight, bias))
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, allows_tf32
    plain = partial(
        getattr(functional, f"conv{layer.rank}d"), x.contiguous(), weight.contiguous(), None, *layer.geometry
    )
    (x, weight), (stride, padding, dilation, groups) = channels_last(layer, x, weight)
    if kind == "cpu":
        keep_freed_memory()
        own = _onednn_forms(x, weight, bias, padding, stride, dilation, groups)
        return own + [(plain, False)] * (layer.rank != 2)
    inside = partial(
        getattr(functional, f"conv{x.ndim - 2}d"), x, weight, None, stride, padding, dilation, groups
    )
    # Without tensor cores, and at other ranks, channels first is often the faster.
    tries_both = layer.rank != 2 or (x.dtype == torch.float32 and not allows_tf32)
    return [(inside, False)] + [(plain, False)] * tries_both


def channels_last(layer, *tensors):
    """The tensors with their channels last, and the geometry. PyTorch has that order for a signal only as an image."""
    stride, padding, dilation, groups = layer.geometry
    if layer.rank == 1:
        tensors = [tensor.unsqueeze(2) for tensor in tensors]
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    order = torch.channels_last_3d if layer.rank == 3 else torch.channels_last
    # A copy, since `contiguous` leaves the order in doubt where an axis has length 1.
    return [tensor.clone(memory_format=order) for tensor in tensors], (stride, padding, dilation, groups)


def _onednn_forms(x, weight, bias, *geometry):
    """Channels-last, and in oneDNN's own blocks of channels. Both have their weights packed beforehand."""
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
    fused = partial(
        torch.ops.mkldnn._convolution_pointwise.default, x, packed, bias, *geometry, "relu", [], None
    )
    channels, blocked, unit = x.shape[1], x.contiguous().to_mkldnn(), [1] * (x.ndim - 2)
    if channels >= 8:  # only a convolution's result comes in blocks
        ones = torch.ones(channels, 1, *unit).to_mkldnn()
        blocked = torch.mkldnn_convolution(blocked, ones, None, [0] * len(unit), unit, unit, channels)
    reorder = getattr(torch._C._nn, f"mkldnn_reorder_conv{len(unit)}d_weight")
    packed = reorder(weight.contiguous().to_mkldnn(), *geometry)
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


def contenders(kind, calls):
    """The calls that may be the fastest. The others would take most of the benchmark's time."""
    times = {call: _rough_seconds(kind, call) for call in calls}
    return [call for call in calls if times[call] <= 2 * min(times.values()) + 2e-3]


def seconds(kind, call):
    with torch.no_grad():
        if kind == "cpu":
            return wall_seconds(call, batches=3)
        calls = min(math.ceil(0.03 / _rough_seconds(kind, call)), 20)
        return cuda_graph_seconds(call, calls=calls, batches=3)


def _rough_seconds(kind, call):
    """Of a second call, since the first picks its kernel."""
    for _ in range(2):
        start = time.perf_counter()
        call()
        if kind == "gpu":
            torch.cuda.synchronize()
    return time.perf_counter() - start
