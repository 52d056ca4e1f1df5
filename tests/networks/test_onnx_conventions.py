"""Where the specification is silent, or models rely on onnxruntime's reading of it: Slice's ends and integer Resize."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from clconv.onnx import InferenceSession
from onnx_models import assert_matches, one_node, parse, peer, serialized

thorough = pytest.mark.thorough
EXTREMES = [-(2**63), -(2**63) + 1, -(2**31), 2**31 - 1, 2**31, 2**63 - 2, 2**63 - 1]


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_flip_that_ends_at_int_max(end):
    model = parse(
        """(float[2, 3] x) => (y, z) {
            y = Slice(x, last, end, last, last)
            shape = Shape(x)
            flipped = Slice(shape, last, end, last, last)
            z = Reshape(x, flipped)
        }""",
        last=[-1],
        end=[end],
    )
    y, z = InferenceSession(serialized(model)).run(None, {"x": np.float32([[0, 1, 2], [3, 4, 5]])})
    assert y.tolist() == [[2, 1, 0], [5, 4, 3]]
    assert z.tolist() == [[0, 1], [2, 3], [4, 5]]


@thorough
def test_slices_with_extreme_starts_ends_and_steps():
    model = parse(
        "(int64[1] start, int64[1] end, int64[1] step) => (y) { y = Slice(x, start, end, axis, step) }",
        x=np.arange(5),
        axis=[0],
    )
    places = [*EXTREMES, -6, -1, 0, 3, 5]
    feeds = [
        {"start": np.array([start]), "end": np.array([end]), "step": np.array([step])}
        for start, end, step in itertools.product(places, places, [-(2**31), -2, -1, 1, 2, 2**31 - 1])
    ]
    assert_matches(model, *feeds)


def picture(shape, dtype):
    """Noise, and flat regions at the type's limits, where the last bit of a sum decides how it is truncated."""
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(2**20)), min(limits.max, 2**20)
    x = np.random.default_rng(0).integers(low, high, shape, dtype, endpoint=True)
    x.flat[: x.size // 4], x.flat[-x.size // 4 :] = high, low
    return x


NCHW, NHWC = ((1, 3, 19, 21), (1, 1, 1.7, 0.6)), ((1, 19, 21, 3), (1, 0.6, 2.3, 1))
OTHER_FORMS = [
    ((19, 21), (1.7, 1)), ((3, 9, 21), (1, 1, 0.6)), ((1, 2, 5, 9, 11), (1, 1, 2, 1.7, 0.6)),
    ((2, 19, 21, 3), (1, 1.3, 1, 1)), ((1, 1, 1, 21), (1, 1, 3, 3)),
]  # fmt: skip


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dtype", "shape", "scales"),
    [
        pytest.param(dtype, *form, marks=() if dtype == "uint8" and form in (NCHW, NHWC) else thorough)
        for dtype in ("uint8", "int8", "int32")
        for form in (NCHW, NHWC, *OTHER_FORMS)
    ],
    ids=str,
)
def test_linear_resize_of_integers_is_onnxruntimes_to_the_bit(dtype, shape, scales):
    assert_matches(*one_node("Resize", [picture(shape, dtype), None, np.float32(scales)], 19, mode="linear"))


@thorough
@pytest.mark.parametrize("fed", [0, 1], ids=["a constant", "an input"])
@pytest.mark.parametrize("form", [NCHW, NHWC], ids=["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "transform", ["asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
)
def test_linear_resize_of_uint8_in_each_coordinate_system(transform, form, fed):
    shape, scales = form
    roi = np.where(np.equal(scales, 1), [[0], [1]], [[-0.1], [0.8]]).astype(np.float32).ravel()
    inputs = [picture(shape, np.uint8), roi, None, np.multiply(shape, scales).astype(np.int64)]
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform, "extrapolation_value": 7.0}
    assert_matches(*one_node("Resize", inputs, 19, fed, **attributes))


@thorough
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiased_resize_of_integers_rounds_after_each_axis(mode, dtype):
    """Only a sum that lies halfway between two integers may round the other way. These scales give few."""
    x = (picture((1, 3, 29, 31), np.uint8).astype(dtype), None, np.float32([1, 1, 1.73, 0.61]))
    model, feed = one_node("Resize", x, 19, mode=mode, antialias=1)
    [found], [expected] = InferenceSession(serialized(model)).run(None, feed), peer(model).run(None, feed)
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(int), expected, atol=1)
    assert np.mean(found != expected) < 0.01


@thorough
@pytest.mark.parametrize(
    ("dtype", "offset"), [("int8", -99), ("uint16", 60_000), ("uint32", 2**31), ("int64", -(2**40))]
)
def test_what_onnxruntime_cannot_resize_keeps_its_sign_and_digits(dtype, offset):
    steps = np.random.default_rng(0).integers(0, 6, (4, 6)) * 16  # the weights are sixteenths
    model, feed = one_node("Resize", [steps.astype(float), None, np.float32([2, 2])], 19, mode="linear")
    [expected] = ReferenceEvaluator(model).run(None, feed)
    inputs = [(steps + offset).astype(dtype), None, np.float32([2, 2])]
    model, feed = one_node("Resize", inputs, 19, mode="linear", antialias=1)
    np.testing.assert_array_equal(InferenceSession(serialized(model)).run(None, feed)[0], expected + offset)


@thorough
@pytest.mark.parametrize("antialias", [0, 1])
def test_resize_saturates_at_the_limits_of_int32(antialias):
    x = np.int32([[2**31 - 1] * 2, [-(2**31)] * 2])
    model, feed = one_node("Resize", [x, None, np.float32([1, 2])], 19, mode="linear", antialias=antialias)
    np.testing.assert_array_equal(InferenceSession(serialized(model)).run(None, feed)[0], np.tile(x, 2))
