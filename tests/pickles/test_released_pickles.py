"""Pickles written by the first release. Every later one must open and run them, so the files never change."""

import copyreg
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import clconv
from clconv.graph.options import Options
from go_networks import torch_network
from onnx_models import peer
from pickles.samples import BIAS, BOARD, ONNX_MODEL, WEIGHT, X, go_lines, pattern, torch_module

VERSION_1 = Path(__file__).parent / "version_1"

pytestmark = pytest.mark.kernels


@pytest.fixture
def opened(device):
    """A pickle names its device by index, and these name the first. This moves them to the tests' device."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            return (lambda index: device) if found is clconv.device and device is not found(0) else found

    def load(name):
        with (VERSION_1 / f"{name}.pickle").open("rb") as file:
            return Unpickler(file).load()

    return load


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_a_tensor(opened, device):
    tensor = opened("tensor")
    assert tensor.device is device
    np.testing.assert_array_equal(tensor.numpy(), X[:, :, ::2].transpose(0, 2, 3, 1), strict=True)


@pytest.mark.parametrize(("half", "dtype"), [(False, "float32"), (True, "float16")])
def test_options_that_hold_a_flag_for_float16(device, half, dtype):
    """The samples are all float32. This is the call by which any of them makes its options."""
    options = copyreg.__newobj__(Options, device, half, False)
    assert options == Options.checked(device, dtype)
    assert pickle.loads(pickle.dumps(options)).dtype == dtype


def test_a_layer(opened):
    x, weight, bias = (torch.tensor(array).double() for array in (X, WEIGHT, BIAS))
    expected = functional.leaky_relu(functional.conv2d(x, weight, bias, stride=2, padding=1), 0.25)
    assert_close(opened("conv2d")(X), expected)


def test_a_session(opened):
    session, feed = opened("session"), {"x": X, "shape": np.array([6, -1])}
    assert [x.name for x in session.get_inputs()] == ["x", "shape"]
    assert_close(session.run(None, feed)[0], peer(ONNX_MODEL).run(None, feed)[0])


@pytest.mark.thorough
def test_a_go_network(opened):
    planes = (pattern(4, 18, BOARD, BOARD) > 0).astype(np.float32)
    expected = torch_network(go_lines(), torch.float64)(torch.tensor(planes).double())
    for ours, theirs in zip(opened("network").evaluate(planes), expected, strict=True):
        assert theirs.std(0).max() > 1e-3  # it tells the positions apart
        assert_close(ours, theirs)


@pytest.mark.thorough
def test_an_accelerated_module(opened):
    ours, theirs = opened("accelerated"), torch_module().double()
    found, expected = ours(torch.tensor(X)), theirs(torch.tensor(X).double())
    assert_close(found.detach(), expected.detach())
    found.sum().backward()
    expected.sum().backward()
    for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(one.grad, other.grad, atol=1e-4)
