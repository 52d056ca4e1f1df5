"""`conv_transpose2d` and `clconv.grad`, as users call them."""

import numpy as np
import pytest

import clconv
from clconv import grad
from convolutions import error
from gradients import torch_gradients

rng = np.random.default_rng(0)
#: The stride leaves the input's last row and some of its columns unused.
X, WEIGHT, UPSTREAM = (
    rng.standard_normal(s, np.float32) for s in ((2, 4, 8, 11), (6, 2, 3, 2), (2, 6, 3, 4))
)
GEOMETRY = (2, 3), 0, 1, 2


def torch_transposed(*arrays, **options):
    import torch

    return torch.nn.functional.conv_transpose2d(
        *(torch.tensor(a).double() for a in arrays), **options
    ).numpy()


def test_gradients_match_pytorch_on_arrays_and_tensors():
    of_input, of_weight = torch_gradients(X, WEIGHT, UPSTREAM, stride=(2, 3), groups=2)
    for convert in np.asarray, clconv.asarray:
        x, upstream = convert(X), convert(UPSTREAM)
        found = (
            grad.conv2d_input(X.shape, WEIGHT, upstream, *GEOMETRY),
            grad.conv2d_weight(x, WEIGHT.shape, upstream, *GEOMETRY),
            grad.conv2d_bias(upstream),
        )
        for result, expected in zip(found, (of_input, of_weight, UPSTREAM.sum((0, 2, 3))), strict=True):
            assert (type(result), result.dtype, result.shape) == (type(x), np.float32, expected.shape)
            assert error(result, expected) < 1e-5
    assert not np.asarray(found[0])[:, :, -1].any()


def test_a_pixel_that_the_stride_skips_does_not_reach_the_weights():
    x = X.copy()
    x[:, :, -1] = x[..., 2::3] = np.nan
    assert np.isfinite(grad.conv2d_weight(x, WEIGHT.shape, UPSTREAM, *GEOMETRY)).all()


@pytest.mark.thorough
@pytest.mark.parametrize(("groups", "algorithm"), [(2, None), (1, "shuffled")])
def test_transposed_convolution_has_the_epilogue_and_takes_views(groups, algorithm):
    options = {"stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2), "groups": groups}
    weight, bias = rng.standard_normal((6, 4 // groups, 3, 2), np.float32), rng.standard_normal(4, np.float32)
    plain = torch_transposed(UPSTREAM[0], weight, bias, **options)
    whole = rng.standard_normal((6, *plain.shape[1:]), np.float32)
    out, before = whole[1:5], whole.copy()
    result = clconv.conv_transpose2d(
        UPSTREAM[0], weight, bias, **options, algorithm=algorithm, activation="relu", residual=out, out=out
    )
    assert result is out
    assert error(out, np.maximum(plain + before[1:5], 0)) < 1e-5
    assert np.array_equal(whole[::5], before[::5])


@pytest.mark.thorough
def test_same_padding_is_undone_by_the_transposed_convolution():
    upstream = UPSTREAM[:, :, :, :3]
    expected, _ = torch_gradients(X[:, :, :6, :6], WEIGHT, upstream, 2, ((0, 1), (0, 0)), groups=2)
    assert (
        error(clconv.conv_transpose2d(upstream, WEIGHT, stride=2, padding="same", groups=2), expected) < 1e-5
    )
    assert error(grad.conv2d_input(expected.shape, WEIGHT, upstream, 2, "same", groups=2), expected) < 1e-5


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_long_sum_stays_accurate_and_repeatable(request, kind):
    device = request.getfixturevalue(kind)
    x, upstream = (rng.standard_normal((8, 400, 500, 4), np.float32).transpose(0, 3, 1, 2) for _ in range(2))
    first, second = (grad.conv2d_weight(x, (4, 4, 1, 1), upstream, device=device) for _ in range(2))
    assert error(first[..., 0, 0], np.einsum("nkhw,nchw->kc", upstream, x, dtype=np.float64)) < 1e-5
    assert np.array_equal(first, second)


@pytest.mark.thorough
def test_float16_sums_may_go_to_float32():
    upstream = np.full((4, 8, 50, 50), 100, np.float16)
    assert grad.conv2d_bias(upstream, out=np.empty(8, np.float32)).tolist() == [1e6] * 8


def test_an_empty_batch_gives_zero_sums():
    assert grad.conv2d_input((0, *X.shape[1:]), WEIGHT, UPSTREAM[:0], *GEOMETRY).shape == (0, *X.shape[1:])
    assert not grad.conv2d_weight(X[:0], WEIGHT.shape, UPSTREAM[:0], *GEOMETRY).any()
    assert grad.conv2d_bias(UPSTREAM[:0]).tolist() == [0] * 6


MISTAKES = {
    r"grad_output has shape \(2, 6, 3, 4\)": lambda: grad.conv2d_input(X.shape, WEIGHT, UPSTREAM, groups=2),
    "input_size must be a shape of 3 or 4": lambda: grad.conv2d_input(X, WEIGHT, UPSTREAM, *GEOMETRY),
    "weight_size must be a shape": lambda: grad.conv2d_weight(X, 6, UPSTREAM, *GEOMETRY),
    "each length in weight_size": lambda: grad.conv2d_weight(X, (6, 2, 3, -2), UPSTREAM, *GEOMETRY),
    "input has 4 channels": lambda: grad.conv2d_weight(X, WEIGHT.shape, UPSTREAM, (2, 3)),
    "grad_output must have shape": lambda: grad.conv2d_bias(UPSTREAM[0, 0]),
    "algorithm 'fft' is unknown": lambda: grad.conv2d_bias(UPSTREAM, algorithm="fft"),
    "overlaps grad_output": lambda: grad.conv2d_bias(UPSTREAM, out=UPSTREAM[0, :, 0, 0]),
    "but weight takes 6": lambda: clconv.conv_transpose2d(X, WEIGHT),
    "does not divide the weight's 6 input": lambda: clconv.conv_transpose2d(UPSTREAM, WEIGHT, groups=4),
    r"bias must have shape \(2,\)": lambda: clconv.conv_transpose2d(UPSTREAM, WEIGHT, np.ones(6)),
    "less than the stride": lambda: clconv.conv_transpose2d(UPSTREAM, WEIGHT, stride=2, output_padding=2),
    "cuts away the whole": lambda: clconv.conv_transpose2d(UPSTREAM, WEIGHT, padding=3),
    "needs .* but the largest buffer": lambda: clconv.conv_transpose2d(UPSTREAM, WEIGHT, stride=10**7),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(clconv.Error, match=message):
        MISTAKES[message]()
