"""The public 1-D and 3-D convolutions, transposed convolutions and gradients, against PyTorch in float64."""

import pickle

import numpy as np
import pytest

import clconv
from clconv import grad
from clconv.core.layout import Layout, channels_last
from clconv.core.ranks import at_lowest_rank
from clconv.core.window import windows_of
from convolutions import Case, assert_sums, error, surrounded, torch_conv
from gradients import torch_gradients

UNPADDED = 0, 0
#: Each axis has a size, a window, a stride, a padding and a dilation of its own.
SIGNAL = Case(3, 5, 3, (23,), (4,), (3,), ((5, 1),), (2,), groups=2)
VOLUME = Case(2, 3, 5, (8, 7, 13), (2, 3, 4), (3, 1, 2), ((1, 2), (0, 1), (3, 3)), (2, 3, 1), groups=2)
CASES = {
    "signal": SIGNAL,
    "volume": VOLUME,
    "planes": Case(2, 4, 6, (3, 6, 7), (1, 3, 2), (1, 2, 1), (UNPADDED, (1, 1), (0, 1)), (1, 1, 2)),
    "across planes": Case(2, 4, 6, (7, 3, 5), (3, 1, 1), (2, 1, 1), ((1, 0), UNPADDED, UNPADDED), (2, 1, 1)),
    "rows": Case(2, 4, 6, (3, 2, 9), (1, 1, 3), (1, 1, 2), (UNPADDED, UNPADDED, (1, 1)), (1, 1, 1)),
    "one line": Case(2, 4, 6, (5, 1, 9), (2, 1, 3), (1, 2, 2), ((1, 1), UNPADDED, (1, 1)), (1, 1, 1)),
    "depthwise": Case(1, 1, 1, (6, 5, 9), (3, 2, 3), (1, 2, 1), ((1, 1), (0, 1), (2, 2)), (1, 1, 2), 12),
}


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def in_layout(array, layout, device):
    """A tensor with NaN all around it."""
    whole, inner = surrounded(array, layout, device, np.nan)
    return inner(whole)


def layers_and_layouts():
    for name in CASES:
        for layout in "nhwc", "nchw", "reversed", "inside":
            is_quick = layout == "nhwc" and name in ("signal", "volume")
            is_thorough = (name, layout) in (("planes", "nhwc"), ("across planes", "nchw"))
            marks = () if is_quick else pytest.mark.thorough if is_thorough else pytest.mark.slow
            if layout in ("nhwc", "nchw") or name in ("signal", "volume", "planes"):
                yield pytest.param(CASES[name], layout, id=f"{name}, {layout}", marks=marks)


@pytest.mark.parametrize(("case", "layout"), list(layers_and_layouts()))
def test_a_layer_and_its_gradients_match_pytorch(device, case, layout):
    rank = len(case.size)
    x, weight, upstream, bias = normal(
        case.input_shape, case.weight_shape, case.output_shape, case.weight_shape[0]
    )
    ours, z = in_layout(x, layout, device), in_layout(upstream, layout, device)

    found = getattr(clconv, f"conv{rank}d")(ours, weight, bias, *case.geometry, activation="relu", residual=z)
    expected = np.maximum(torch_conv(x, weight, bias, *case.geometry) + upstream, 0)
    magnitudes = torch_conv(abs(x), abs(weight), abs(bias), *case.geometry) + abs(upstream)
    assert_sums(found.numpy(), expected, magnitudes, case, "normal", "the layer")

    found = (
        getattr(grad, f"conv{rank}d_input")(x.shape, weight, z, *case.geometry),
        getattr(grad, f"conv{rank}d_weight")(ours, weight.shape, z, *case.geometry),
    )
    expected, magnitudes = (
        torch_gradients(f(x), f(weight), f(upstream), *case.geometry) for f in (np.asarray, abs)
    )
    for name, result, wanted, size in zip(("input", "weight"), found, expected, magnitudes, strict=True):
        assert_sums(result.numpy(), wanted, size, case, "normal", f"the gradient of the {name}")


@pytest.mark.thorough
@pytest.mark.parametrize("case", [SIGNAL, VOLUME], ids=["signal", "volume"])
def test_the_gradient_of_the_bias(case):
    [upstream] = normal(case.output_shape)
    of_bias = getattr(grad, f"conv{len(case.size)}d_bias")
    assert error(of_bias(upstream), upstream.sum((0, *range(2, upstream.ndim)), np.float64)) < 1e-5
    assert of_bias(upstream[:0]).tolist() == [0] * upstream.shape[1]


@pytest.mark.parametrize("case", [SIGNAL, VOLUME], ids=["signal", "volume"])
def test_layers_pickle_and_take_arrays_without_a_batch(case):
    name = f"Conv{len(case.size)}d"
    x, weight, residual, bias = normal(
        case.input_shape, case.weight_shape, case.output_shape, case.weight_shape[0]
    )
    layer = pickle.loads(pickle.dumps(getattr(clconv, name)(weight, bias, *case.geometry, activation="relu")))
    assert repr(layer).startswith(f"<clconv.{name} weight={weight.shape} stride={case.stride}")
    assert type(layer).__name__ == name
    expected = np.maximum(torch_conv(x, weight, bias, *case.geometry) + residual, 0)
    x, residual = (np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1) for a in (x, residual))
    tensors = clconv.asarray(x), clconv.asarray(residual)
    for _ in range(2):  # the second call takes the fast path
        assert error(layer(*tensors).numpy(), expected) < 1e-5
    out = residual[1]
    assert layer(x[1], out, out) is out
    assert error(out, expected[1]) < 1e-5
    assert layer(x[:0]).shape == (0, *expected.shape[1:])
    assert f"algorithm: {layer.algorithms(x)[0]}" in layer.explain(x)


@pytest.mark.parametrize(
    ("options", "algorithm"),
    [
        ({"stride": (3,), "padding": (2,), "output_padding": (1,), "dilation": (2,), "groups": 2}, None),
        pytest.param(
            {"stride": (3, 1, 2), "padding": (1, 0, 2), "output_padding": (2, 1, 0), "dilation": (1, 2, 3)},
            None, marks=pytest.mark.thorough,
        ),
        pytest.param(
            {"stride": (2, 1, 3), "padding": (1, 2, 0), "output_padding": (1, 0, 2)}, "shuffled",
            marks=pytest.mark.thorough
        ),
    ],
)  # fmt: skip
def test_transposed_convolutions_match_pytorch(options, algorithm):
    import torch

    rank = len(options["stride"])
    x, weight, bias = normal(
        (2, 4, *(4, 5, 7)[-rank:]), (4, 6 // options.get("groups", 1), *(2, 3, 4)[-rank:]), 6
    )
    theirs = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    plain = theirs(*(torch.tensor(a).double() for a in (x, weight, bias)), **options).numpy()
    [residual] = normal(plain.shape[-1])
    found = getattr(clconv, f"conv_transpose{rank}d")(
        x, weight, bias, **options, activation="relu", residual=residual, algorithm=algorithm
    )
    assert error(found, np.maximum(plain + residual, 0)) < 1e-5


@pytest.mark.parametrize(
    ("taps", "stride", "is_channels_last", "viewed"),
    [
        ((3,), (2,), True, (2, 4, 1, 7)),
        ((1, 3, 3), (1, 2, 2), True, (10, 4, 6, 7)),
        ((1, 3, 3), (1, 1, 1), False, (2, 4, 5, 6, 7)),
        ((1, 3, 3), (2, 1, 1), True, (2, 4, 5, 6, 7)),
        ((3, 1, 1), (2, 1, 1), True, (2, 4, 5, 42)),
        ((3, 1, 1), (1, 1, 2), True, (2, 4, 5, 6, 7)),
        ((1, 1, 1), (1, 1, 1), False, (2, 4, 5, 42)),
        ((1, 1, 3), (1, 1, 1), False, (2, 4, 30, 7)),
        ((3, 1, 3), (1, 1, 1), True, (2, 4, 5, 6, 7)),
    ],
)
def test_a_layer_is_viewed_at_its_lowest_rank(taps, stride, is_channels_last, viewed):
    shape, windows = (2, 4, *(5, 6, 7)[-len(taps) :]), windows_of(taps, stride)
    x = Layout.dense(shape, np.dtype(np.float32), channels_last(len(shape)) if is_channels_last else None)
    found = at_lowest_rank(windows, {"input": x, "weight": Layout.dense((8, 4, *taps), x.dtype)})
    assert found["input"].shape == viewed
    assert found["weight"].shape[2:] == tuple(window.size for window in found["windows"])


X1, W1, X3, W3 = (
    np.zeros(shape, np.float32) for shape in ((2, 4, 9), (6, 4, 3), (2, 4, 5, 6, 7), (6, 4, 3, 3, 3))
)
MISTAKES = {
    r"input must have shape \(N, C, L\) or \(C, L\), not \(2, 4, 5": lambda: clconv.conv1d(X3, W1),
    r"input must have shape \(N, C, D, H, W\) or \(C, D, H, W\), not \(2, 4, 9": lambda: clconv.Conv3d(W3)(X1),
    r"groups, length\), with no axis empty, not \(6, 4, 3, 3, 3\)": lambda: clconv.Conv1d(W3),
    r"groups, depth, height, width\), with no axis empty, not \(6, 4, 3\)": lambda: clconv.conv3d(X3, W1),
    r"stride must be one integer, not \(1, 2\)": lambda: clconv.conv1d(X1, W1, stride=(1, 2)),
    "dilation must be one integer or three": lambda: clconv.conv3d(X3, W3, dilation=(1, 2)),
    r"padding must be an integer or \(\(left, right\),\)": lambda: clconv.conv1d(X1, W1, padding=(2, 0)),
    r"padding must be an integer, \(d, h, w\)": lambda: clconv.conv3d(X3, W3, padding=(1, 1)),
    r"spans \(7, 3, 3\).*padded input's \(5, 6, 7\)": lambda: clconv.conv3d(X3, W3, dilation=(3, 1, 1)),
    r"spans \(11,\).*padded input's \(9,\)": lambda: clconv.conv1d(X1, W1, dilation=5),
    "input has 3 channels": lambda: clconv.conv3d(X3[:, :3], W3),
    "has no pixels": lambda: clconv.conv3d(X3[:, :, :0], W3, padding=2),
    "does not broadcast": lambda: clconv.conv3d(X3, W3, residual=X3),
    "size of 2,147,483,648": lambda: clconv.conv3d(X3, W3, stride=(2**31, 1, 1)),
    r"\(in_channels, out_channels / groups, depth, height": lambda: clconv.conv_transpose3d(X3, W1),
    r"input must have shape \(N, C, L\)": lambda: clconv.conv_transpose1d(X3, W1),
    "output_padding must be one integer or three": lambda: clconv.conv_transpose3d(X3, W3[:4], output_padding=(0, 0)),
    "less than the stride": lambda: clconv.conv_transpose3d(X3, W3[:4], stride=(1, 2, 2), output_padding=1),
    "input_size must be a shape of 4 or 5": lambda: grad.conv3d_input(X1.shape, W3, X3),
    "weight_size must be a shape of 3": lambda: grad.conv1d_weight(X1, W3.shape, X1),
    r"gives \(2, 6, 3, 4, 5\)": lambda: grad.conv3d_weight(X3, W3.shape, X3),
    r"grad_output must have shape \(N, K, L\) or \(K, L\)": lambda: grad.conv1d_bias(X3),
}  # fmt: skip


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(clconv.Error, match=message):
        MISTAKES[message]()
