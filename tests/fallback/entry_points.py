"""One small call of each entry point. Each takes a device, and compares its result with another library's."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage
import torch
from torch.nn import functional

import clconv
from clconv.leela import Network, encode
from clconv.onnx import InferenceSession
from clconv.ops.indexing import tables
from clconv.torch import accelerate
from go_networks import as_text, random_lines, torch_network
from graphs import channels_last, normal, run
from onnx_models import parse, peer, serialized

X, W, B = channels_last(normal(2, 8, 9, 11)), normal(8, 8, 3, 3) / 8, normal(8)
IMAGE, ROWS = normal(40, 50), normal(6, 300)
ENTRY_POINTS = {}


def entry_point(function):
    ENTRY_POINTS[function.__name__] = function
    return function


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-4, atol=1e-4)


def doubles(*arrays):
    return (torch.tensor(array).double() for array in arrays)


@entry_point
def conv2d(device, **options):
    found = clconv.conv2d(X, W, B, padding=1, device=device, **options)
    assert_close(found, functional.conv2d(*doubles(X, W, B), padding=1))


@entry_point
def layer(device):
    layer, x = clconv.Conv2d(W, B, padding=1, device=device), clconv.asarray(X, device=device)
    for _ in range(2):  # the second call takes the fast path
        assert_close(layer(x), functional.conv2d(*doubles(X, W, B), padding=1))


@entry_point
def transposed_in_place(device):
    """Its several launches each add to a part of the output."""
    expected = functional.conv_transpose2d(*doubles(X, W), stride=2, dilation=(1, 3)).numpy()
    y = channels_last(np.ones(expected.shape, np.float32))
    clconv.conv_transpose2d(X, W, stride=2, dilation=(1, 3), residual=y, out=y, device=device)
    assert_close(y, expected + 1)


@entry_point
def input_gradient(device):
    found = clconv.grad.conv2d_input(X.shape, W, X, padding=1, device=device)
    assert_close(found, torch.nn.grad.conv2d_input(X.shape, *doubles(W, X), padding=1))


@entry_point
def weight_gradient(device):
    found = clconv.grad.conv2d_weight(X, W.shape, X, padding=1, device=device)
    x, gradient = doubles(X, X)
    assert_close(found, torch.nn.grad.conv2d_weight(x, W.shape, gradient, padding=1))


@entry_point
def linear(device):
    assert_close(clconv.linear(ROWS, ROWS / 20, device=device), ROWS.astype(float) @ ROWS.T / 20)


@entry_point
def pool(device):
    assert_close(clconv.max_pool2d(X, 2, device=device), functional.max_pool2d(*doubles(X), 2))


@entry_point
def batch_norm(device):
    assert_close(
        clconv.batch_norm(X, B, B * B + 1, device=device), functional.batch_norm(*doubles(X, B, B * B + 1))
    )


@entry_point
def gaussian(device):
    found = clconv.ndimage.gaussian_filter(clconv.asarray(IMAGE, device=device), 1.5)
    assert_close(found, scipy.ndimage.gaussian_filter(IMAGE, 1.5))


@entry_point
def gradient_magnitude(device):
    found = clconv.ndimage.gaussian_gradient_magnitude(clconv.asarray(IMAGE, device=device), 1.5)
    assert_close(found, scipy.ndimage.gaussian_gradient_magnitude(IMAGE, 1.5))


@entry_point
def dense_filter(device):
    found = clconv.ndimage.correlate(clconv.asarray(IMAGE, device=device), W[0, 0])
    assert_close(found, scipy.ndimage.correlate(IMAGE, W[0, 0]))


@entry_point
def copy(device):
    np.testing.assert_array_equal(
        clconv.asarray(ROWS, device=device).astype(np.float16), ROWS.astype(np.float16)
    )


@entry_point
def element_wise(device):
    [found] = run(device, lambda g, x: g.apply("exp", x) * 3, ROWS)
    assert_close(found, 3 * np.exp(ROWS))


@entry_point
def softmax(device):
    assert_close(*run(device, lambda g, x: g.softmax(x, 1), ROWS), torch.softmax(*doubles(ROWS), 1))


@entry_point
def gather(device):
    assert_close(*run(device, lambda g, x: g.gather(x, [5, -1, 0, 5], 0), ROWS), ROWS[[5, -1, 0, 5]])


@entry_point
def resize(device):
    taps = {0: tables.linear(np.array([0.25, 3.5]), len(ROWS))}
    expected = [0.75 * ROWS[0] + 0.25 * ROWS[1], (ROWS[3] + ROWS[4]) / 2]
    assert_close(*run(device, lambda g, x: g.resample(x, taps), ROWS), expected)


@entry_point
def matmul(device):
    [found] = run(device, lambda g, a, b: g.matmul(a, b), X[0].copy(), X[1].swapaxes(1, 2).copy())
    assert_close(found, X[0].astype(float) @ X[1].swapaxes(1, 2))


@entry_point
def onnx(device):
    model = parse(
        """(float[2,8,9,11] x) => (float[2,8,9,11] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
            t = Sin(a)
            y = Mul(t, x)
        }""",
        w=W,
        b=B,
    )
    [found] = InferenceSession(serialized(model), device=device).run(None, {"x": X})
    assert_close(found, *peer(model).run(None, {"x": np.ascontiguousarray(X)}))


@entry_point
def leela(device):
    lines = random_lines(blocks=0, channels=6, size=5)
    x = encode(np.random.default_rng(0).integers(-1, 2, (2, 8, 5, 5)), np.array([1, -1]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "weights.txt")).write_text(as_text(lines))
        found = Network.load(path, device=device).evaluate(x)
    for ours, theirs in zip(found, torch_network(lines, torch.float64)(*doubles(x)), strict=True):
        assert_close(ours, theirs)


@entry_point
def training(device):
    torch.manual_seed(0)
    module, gradients = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3, bias=False), torch.nn.MaxPool2d(2)), []
    for model in accelerate(module, device=device), module:
        module.zero_grad()
        model(torch.tensor(X)).backward(torch.tensor(X[:, :, :3, :4]))
        gradients.append(module[0].weight.grad.clone())
    assert_close(*gradients)


@entry_point
def median(device):
    found = clconv.ndimage.median_filter(clconv.asarray(IMAGE, device=device), 3)
    np.testing.assert_array_equal(found, scipy.ndimage.median_filter(IMAGE, 3))
