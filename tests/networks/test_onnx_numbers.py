"""Large integers, and `precision="exact"`, in ONNX models."""

import numpy as np
import pytest

from clconv.onnx import InferenceSession
from onnx_models import one_node, parse, peer, serialized

thorough = pytest.mark.thorough
AXIS = np.int64([1])


def large(dtype, bits, shape=(4, 6)):
    """Odd numbers of about this many bits."""
    return (np.random.default_rng(bits).integers(-(2**bits), 2**bits, shape) | 1).astype(dtype)


def ours(operator, inputs, fed, **attributes):
    """What the device gives, which the host must also give for constants."""
    device, host = (
        InferenceSession(serialized(model)).run(None, feed)[0]
        for model, feed in (one_node(operator, inputs, 19, count, **attributes) for count in (fed, 0))
    )
    np.testing.assert_array_equal(device, host, strict=True)
    return device


def cases(dtype, bits):
    """onnxruntime reduces in float64, so `bits` stays below 53."""
    x, root = large(dtype, bits), large(dtype, bits // 2 - 1)
    for kind in "Sum", "Mean", "L1", "L2", "SumSquare", "Prod", "LogSumExp", "Max":
        yield f"Reduce{kind}", [x, AXIS], 1, {}
    yield "ReduceLogSum", [abs(x), AXIS], 1, {}
    yield "ReduceSumSquare", [root, AXIS], 1, {}
    yield "ReduceProd", [root[:, :2], AXIS], 1, {}
    yield "CumSum", [x // 8, np.int64(1)], 1, {}
    yield "Pow", [root, np.float32(2)], 1, {}
    yield "Pow", [abs(root), np.float32([2, 1, 0, 1.5, -1, 2])], 2, {}
    yield "Pow", [root * root, np.float32(0.5)], 1, {}
    yield "Pow", [np.array([3, -3, 1, -1, 2, 7], dtype), np.int64([19, 19, -5, -5, -1, 0])], 2, {}
    yield "Pow", [np.float16([-1, -1, 2]), np.array([2049, 4098, 3], dtype)], 2, {}
    yield "MatMul", [root, root.T], 2, {}
    yield "Div", [x, root], 2, {}
    yield "Clip", [x, dtype(-(2**24) - 1), dtype(2**24 + 1)], 1, {}


@pytest.mark.parametrize(
    ("operator", "inputs", "fed", "attributes"),
    [
        pytest.param(
            *case,
            marks=() if (index, bits) in [(1, 31), (3, 31), (11, 49)] else thorough,
            id=f"{case[0]}-{bits}",
        )
        for dtype, bits in [(np.int32, 31), (np.int64, 49)]
        for index, case in enumerate(cases(dtype, bits))
    ],
)
def test_large_integers_match_onnxruntime(operator, inputs, fed, attributes):
    model, feed = one_node(operator, inputs, 19, fed, **attributes)
    wanted = peer(model).run(None, feed)[0]
    np.testing.assert_array_equal(ours(operator, inputs, fed, **attributes), wanted, strict=True)


@thorough
def test_int64_keeps_the_digits_that_float64_lacks():
    x, y = large(np.int64, 62, (40, 7)), large(np.int64, 28)
    totals = x.astype(object).sum(1)
    assert ours("ReduceMean", [x, AXIS], 1).ravel().tolist() == [
        t // 7 if t > 0 else -(-t // 7) for t in totals
    ]
    np.testing.assert_array_equal(
        ours("Gemm", [y, y.T, y[:, 0]], 2, alpha=2.0, beta=3.0), 2 * y @ y.T + 3 * y[:, 0]
    )


@pytest.mark.parametrize("precision", ["exact", pytest.param("highest", marks=thorough)])
def test_only_exact_precision_divides_a_convolution_as_written(precision):
    text = "(float[1,1,9,49] x) => (float[1,1,9,9] y) { c = Conv(x, w) y = Div(c, k) }"
    model = parse(text, w=np.ones((1, 1, 1, 41), np.float32), k=np.float32(41))
    x = np.broadcast_to(np.arange(1, 10, dtype=np.float32)[:, None], (1, 1, 9, 49))
    [found] = InferenceSession(serialized(model), precision=precision).run(None, {"x": x})
    assert np.array_equal(found, x[..., :9]) == (precision == "exact")


@thorough
@pytest.mark.parametrize(
    "attributes",
    [{"kernel_shape": [3, 7, 3]}, {"kernel_shape": [7, 3], "dilations": [1, 2]}],
    ids=["3-D", "dilated"],
)
def test_an_average_of_whole_numbers_is_correctly_rounded(attributes):
    size, steps = attributes["kernel_shape"], attributes.get("dilations", [1, 1, 1])
    x = np.random.default_rng(0).integers(0, 256, (1, 2, *[9] * len(size))).astype(np.float32)
    spans, axes = (
        [(n - 1) * step + 1 for n, step in zip(size, steps, strict=True)],
        tuple(range(-len(size), 0)),
    )
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axes)[..., :: steps[-1]]
    model, feed = one_node("AveragePool", [x], 19, **attributes)
    [found] = InferenceSession(serialized(model)).run(None, feed)
    np.testing.assert_array_equal(found, windows.mean(axes, np.float64).astype(np.float32))
