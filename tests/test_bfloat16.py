"""bfloat16 through the public functions. `conv/test_bfloat16_kernels.py` has the algorithms one by one."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from scipy import ndimage
from torch import nn
from torch.nn import functional

import clconv
from clconv.onnx import InferenceSession
from clconv.torch import accelerate
from convolutions import error
from onnx_models import normal, one_node, parse, peer, serialized

BOUND = 4e-3
#: Beyond float16's range, in both directions.
X, WEIGHT = (normal(2, 8, 9, 11) * 1e12).astype(bfloat16), (normal(12, 8, 3, 3) * 1e-20).astype(bfloat16)


def wide(array):
    return torch.tensor(np.asarray(array).astype(np.float64))


def assert_close(found, expected, bound=BOUND):
    assert found.dtype == bfloat16
    assert error(found, expected) <= bound


def rounded_by_torch(values):
    return torch.tensor(values).bfloat16().float().numpy()


@pytest.mark.kernels
def test_every_number_is_widened_exactly():
    bits = np.arange(2**16, dtype=np.uint16)
    found = clconv.asarray(bits.view(bfloat16)).astype(np.float32).numpy()
    np.testing.assert_array_equal(found.view(np.uint32), bits.astype(np.uint32) << 16)


@pytest.mark.kernels
@pytest.mark.parametrize("way", ["astype", "graph"])
def test_rounding_is_to_nearest_even_and_keeps_nan(way):
    tails = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | tails).view(np.float32).ravel()
    if way == "astype":
        found = clconv.asarray(values).astype("bfloat16").numpy()
    else:
        model, feed = one_node("Cast", [values], to=16)
        (found,) = InferenceSession(serialized(model)).run(None, feed)
    np.testing.assert_array_equal(found.astype(np.float32), rounded_by_torch(values))


def test_wide_types_are_rounded_only_once():
    just_past_a_tie = np.array([2**40 + 2**32 + 1, -(2**40) - 2**32 - 1, 2**40 + 2**32])
    found = clconv.asarray(just_past_a_tie).astype(bfloat16).numpy()
    assert found.astype(np.float64).tolist() == [2**40 + 2**33, -(2**40) - 2**33, 2**40]


def test_tensors_have_views_and_pickles():
    tensor = clconv.asarray(X)[1, ::-2].transpose(2, 0, 1)
    for found in tensor.numpy(), pickle.loads(pickle.dumps(tensor)).numpy():
        assert found.dtype == bfloat16
        assert found.tobytes() == X[1, ::-2].transpose(2, 0, 1).tobytes()


@pytest.mark.thorough
def test_the_name_needs_no_import_and_nobody_else_waits_for_one():
    script = """
import sys, clconv, clconv.nn, clconv.grad, clconv.blur, clconv.graph
clconv.asarray([1.5], "float16")
assert "ml_dtypes" not in sys.modules
assert clconv.asarray([1.5], "bfloat16").numpy().dtype.name == "bfloat16"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.kernels
def test_a_layer_takes_arrays_and_pytorchs_tensors():
    expected = functional.conv2d(wide(X), wide(WEIGHT), padding=1)
    assert_close(clconv.conv2d(X, WEIGHT, padding=1), expected)
    assert_close(clconv.conv2d(wide(X).bfloat16(), wide(WEIGHT).bfloat16(), padding=1), expected)


@pytest.mark.thorough
@pytest.mark.kernels
def test_gradients():
    gradient, grad = normal(2, 12, 5, 6).astype(bfloat16), torch.nn.grad
    assert_close(
        clconv.grad.conv2d_input(X.shape, WEIGHT, gradient, 2, 1),
        grad.conv2d_input(X.shape, wide(WEIGHT), wide(gradient), 2, 1),
    )
    expected = grad.conv2d_weight(wide(X), WEIGHT.shape, wide(gradient), 2, 1)
    assert_close(clconv.grad.conv2d_weight(X, WEIGHT.shape, gradient, 2, 1), expected)
    assert_close(clconv.grad.conv2d_bias(gradient), wide(gradient).sum((0, 2, 3)))


@pytest.mark.thorough
@pytest.mark.kernels
def test_the_other_operators():
    x, mean, variance = wide(X), normal(8) * 1e12, np.full(8, 1e24, np.float32)
    assert_close(clconv.max_pool2d(X, 2), functional.max_pool2d(x, 2), 0)
    assert_close(clconv.avg_pool2d(X, 3, 2), functional.avg_pool2d(x, 3, 2))
    assert_close(clconv.batch_norm(X, mean, variance), functional.batch_norm(x, wide(mean), wide(variance)))
    matrix = WEIGHT.reshape(12, -1)[:, :11]
    assert_close(clconv.linear(X, matrix), x @ wide(matrix).T)
    assert_close(clconv.ndimage.gaussian_filter(X[0, 0], 1.5), ndimage.gaussian_filter(x[0, 0], 1.5))


def test_an_operators_constants_keep_their_digits():
    x = np.linspace(-3, 3, 500).astype(bfloat16)
    model, feed = one_node("Selu", [x], 22)
    (found,) = InferenceSession(serialized(model)).run(None, feed)
    assert_close(found, functional.selu(wide(x)), BOUND / 2)


NETWORK = """(TYPE[n, 8, 9, 11] x) => (TYPE[n, 12, 12] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Reshape(c, shape)
    e = LayerNormalization(d, scale)
    f = Transpose<perm = [0, 2, 1]>(e)
    y = MatMul(e, f)
}"""


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["the file's type", "dtype="])
def test_onnx(way):
    def model(name, dtype):
        weights = {"w": WEIGHT.astype(np.float32) * 1e16, "scale": normal(20)}
        weights = {key: array.astype(bfloat16).astype(dtype) for key, array in weights.items()}
        return serialized(parse(NETWORK.replace("TYPE", name), 22, shape=np.array([-1, 12, 20]), **weights))

    (expected,) = peer(model("float", np.float32)).run(None, {"x": X.astype(np.float32)})
    if way == "dtype=":
        session, dtype = InferenceSession(model("float", np.float32), dtype="bfloat16"), np.float32
    else:
        session, dtype = InferenceSession(model("bfloat16", bfloat16)), bfloat16
        assert session.get_inputs()[0].type == "tensor(bfloat16)"
    (found,) = session.run(None, {"x": X.astype(dtype)})
    assert found.dtype == dtype
    assert 1e-4 < error(found, expected) < 3 * BOUND


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["the module's type", "dtype="])
def test_training(way):
    def step(module, x):
        module.zero_grad()
        y = module(x)
        y.square().sum().backward()
        return y.detach(), *(parameter.grad for parameter in module.parameters())

    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1)).bfloat16().double()
    x = wide(X) * 2.0**-40
    expected = [tensor.clone() for tensor in step(module, x)]
    dtype = torch.float32 if way == "dtype=" else torch.bfloat16
    accelerated = accelerate(module.to(dtype), dtype=torch.bfloat16 if way == "dtype=" else None)
    for ours, theirs in zip(step(accelerated, x.to(dtype)), expected, strict=True):
        assert ours.dtype == dtype
        assert 1e-5 < error(ours.double(), theirs) < 4 * BOUND
