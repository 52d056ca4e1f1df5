"""The gradients of single layers, for `training.py` and `tools/sweep.py`."""

import statistics
from dataclasses import replace
from functools import partial

import numpy as np

import clconv
from clconv.core.element_types import dtype_named
from clconv.core.layout import Layout, channels_last
from clconv.core.ranks import at_lowest_rank
from clconv.core.window import with_transposed_size
from clconv.ops.conv.transposed.problem import TransposedProblem
from clconv.ops.conv.weight_gradient.problem import WeightGradientProblem
from timing import device_seconds, wall_seconds

_VALUES = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
_SAMPLES = {"input": 400, "weight": 24}


def problem_for(of, layer, dtype):
    """What `clconv.grad` runs for `_described`."""
    problem = _described(of, layer, dtype)
    return replace(
        problem,
        **at_lowest_rank(problem.windows, problem.operands(), "weight" if of == "input" else "output"),
    )


def _described(of, layer, dtype):
    """With every array channels-last, as the peer has them."""
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape
    x, weight, gradient = (
        Layout.dense(shape, dtype_named(dtype), channels_last(len(shape))) for shape in shapes
    )
    if of == "input":
        windows = with_transposed_size(layer.windows, gradient.shape[2:], x.shape[2:])
        return TransposedProblem(gradient, weight, x, windows, layer.groups, weights_change=True)
    return WeightGradientProblem(x, gradient, weight, layer.windows, layer.groups)


def random_operands(problem):
    operands = {}
    for name, layout in problem.operands().items():
        if name != "output":
            values = np.resize(np.roll(_VALUES, 1000 * len(operands)).astype(layout.dtype), layout.size)
            strides = [stride * values.itemsize for stride in layout.strides]
            operands[name] = np.ndarray(layout.shape, layout.dtype, values.view(np.uint8), 0, strides)
    return operands


class Check:
    """Holds a result to float64, at random points."""

    def __init__(self, of, problem, operands):
        rng = np.random.default_rng(1)
        self.points = tuple(rng.integers(length, size=_SAMPLES[of]) for length in problem.output.shape)
        self.expected = problem.reference(operands, self.points)

    def error(self, result):
        """`result` is a NumPy array, or a tensor of PyTorch's."""
        found = np.array(result[self.points].tolist())
        return float(np.linalg.norm(found - self.expected) / np.linalg.norm(self.expected))


def measure(of, layer, dtype, device, rounds):
    """The seconds of clconv and of the peer. Both start from plain weights, so packing them counts."""
    import peers

    problem = _described(of, layer, dtype)
    hosts = random_operands(problem)
    check, function = Check(of, problem, hosts), getattr(clconv.grad, f"conv{layer.rank}d_{of}")
    first, second = (clconv.asarray(array, device=device) for array in hosts.values())
    if of == "input":
        ours = partial(function, layer.input_shape, second, first, *layer.geometry)
    else:
        ours = partial(function, first, layer.weight_shape, second, *layer.geometry)
    if not (error := check.error(ours().numpy())) <= problem.tolerance:
        raise SystemExit(f"clconv's {of} gradient of {layer} has an error of {error:.1e}")

    theirs = peers.contenders(device.kind, list(_peer_forms(of, layer, hosts, device.kind)))
    for call in theirs:
        if not (peer_error := check.error(call().reshape(problem.output.shape))) <= 2e-2:
            raise SystemExit(f"the peer's {of} gradient of {layer} has an error of {peer_error:.1e}")
    if device.kind == "gpu":
        timer = partial(device_seconds, device, ours, batches=3)
    else:  # each call waits, as the peer's does
        timer = partial(wall_seconds, lambda: (ours(), device.synchronize()), batches=3)
    # They take turns, so that a busy spell hits both alike.
    times = [(timer(), min(peers.seconds(device.kind, call) for call in theirs)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _peer_forms(of, layer, hosts, kind):
    """Channels-last, and also channels-first where that may be faster. oneDNN reorders it into its own blocks."""
    import torch

    import peers

    torch.backends.cudnn.benchmark = True
    peers.keep_freed_memory()
    place = "cuda" if kind == "gpu" else "cpu"
    first, second = (torch.from_numpy(array).to(place) for array in hosts.values())
    if of == "input":
        tensors = first, first.new_zeros(layer.input_shape), second
    else:
        tensors = second, first, first.new_zeros(layer.weight_shape)
    wanted = [of == "input", of == "weight", False]

    def gradient(tensors, geometry):
        *windows, groups = geometry
        unpadded = [0] * len(windows[0])
        return torch.ops.aten.convolution_backward(*tensors, None, *windows, False, unpadded, groups, wanted)[
            of == "weight"
        ]

    yield partial(gradient, *peers.channels_last(layer, *tensors))
    if kind == "cpu" or layer.groups > 1 or layer.rank != 2:
        yield partial(gradient, [tensor.contiguous() for tensor in tensors], layer.geometry)
