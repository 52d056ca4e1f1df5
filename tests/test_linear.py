import importlib

import numpy as np
import pytest

import clconv
from clconv.runtime.device import capabilities_of
from convolutions import error


def operands(leading, dtype=np.float32):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape).astype(dtype) for shape in ((*leading, 37), (21, 37), (21,)))


def torch_linear(*arrays):
    import torch

    return torch.nn.functional.linear(*(torch.tensor(np.array(a, np.float64)) for a in arrays)).numpy()


@pytest.mark.kernels
@pytest.mark.parametrize("leading", [(), (50,), (2, 5, 1, 5)])
def test_any_leading_axes(leading):
    x, weight, bias = operands(leading)
    result = clconv.linear(x, weight, bias)
    assert result.shape == (*leading, 21)
    assert result.flags.c_contiguous
    assert error(result, torch_linear(x, weight, bias)) < 1e-6


@pytest.mark.kernels
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-13)])
def test_tensors_keep_their_type(gpu, dtype, tolerance):
    if dtype == "float64" and not capabilities_of(gpu).has("float64"):
        pytest.skip("the device has no float64")
    x, weight, _ = operands((3, 7), dtype)
    slopes = np.linspace(-1, 1, 21)
    result = clconv.linear(clconv.asarray(x, device=gpu), weight, activation=clconv.activations.prelu(slopes))
    assert isinstance(result, clconv.Tensor)
    assert result.dtype == dtype
    plain = torch_linear(x, weight)
    assert error(result.numpy(), np.where(plain < 0, plain * slopes, plain)) < tolerance


@pytest.mark.parametrize("place", [np.asarray, clconv.asarray])
def test_views_whose_leading_axes_do_not_join(place):
    x, weight, bias = operands((10, 6))
    whole = place(np.zeros((7, 12, 21), np.float32))
    out = whole[1:6, 1:11]
    assert clconv.linear(place(x)[::-1, :5].transpose(1, 0, 2), weight, bias, out=out) is out
    expected = np.zeros(whole.shape)
    expected[1:6, 1:11] = torch_linear(x[::-1, :5].transpose(1, 0, 2), weight, bias)
    assert error(np.asarray(whole), expected) < 1e-6


def test_many_rows_go_in_several_convolutions(monkeypatch):
    monkeypatch.setattr(importlib.import_module("clconv.nn.linear"), "_ROWS_AT_ONCE", 50)
    x, weight, bias = operands((3, 40))
    assert error(clconv.linear(x, weight, bias), torch_linear(x, weight, bias)) < 1e-6


def test_an_empty_batch_gives_an_empty_result():
    result = clconv.linear(*operands((2, 0), np.int32))
    assert (result.shape, result.dtype) == ((2, 0, 21), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": np.zeros((37, 4))}, r"\(37, 4\).*\(21, 37\).*last axis to be 37"),
        ({"input": 1.0}, r"input has shape \(\)"),
        ({"weight": np.zeros((21, 37, 1))}, r"\(out_features, in_features\)"),
        ({"bias": np.zeros(37)}, r"bias must have shape \(21,\)"),
        ({"precision": "low"}, "precision"),
        ({"algorithm": "magic"}, "'magic' is unknown"),
        ({"out": np.zeros((21, 4), np.float32)}, r"\(4, 21\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    x, weight, _ = operands((4,))
    with pytest.raises(ValueError, match=message) as caught:
        clconv.linear(**{"input": x, "weight": weight, **arguments})
    assert isinstance(caught.value, clconv.Error)


def test_out_must_not_overlap_the_input():
    x, weight, _ = operands((4,))
    with pytest.raises(ValueError, match="overlaps the input"):
        clconv.linear(x, weight, out=x[:, :21])
