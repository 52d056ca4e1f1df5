"""The operators that move pixels by data or by windows, against onnxruntime."""

import itertools

import numpy as np
import pytest

from clconv import Error
from clconv.core.errors import UnsupportedError
from clconv.onnx import InferenceSession
from graphs import channels_last, on_each_kind
from onnx_models import assert_alike, assert_matches, normal, one_node, parse, peer, serialized

thorough, slow = pytest.mark.thorough, pytest.mark.slow
X = normal(2, 19, 9, 13)


def regions(count, seed=0):
    """Some reach past the image, and some are smaller than a pixel."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-6, 26, (count, 2))
    sizes = rng.choice([0.3, 4, 25], (count, 1)) * rng.random((count, 2))
    return np.hstack([corners, corners + sizes]).astype(np.float32), rng.integers(0, 2, count)


def roi_align(x, *given, **options):
    options = {"output_height": 3, "output_width": 5, "spatial_scale": 0.5} | options
    return one_node("RoiAlign", [x, *given], fed=3, **options)


def run(model, feed, **options):
    return InferenceSession(serialized(model), **options).run(None, feed)


def assert_close(model, feed, atol=2e-5, **options):
    [found], [expected] = run(model, feed, **options), peer(model).run(None, feed)
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol, strict=True)


@on_each_kind
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"sampling_ratio": 2, "opset": 10}, marks=pytest.mark.kernels),
        pytest.param({"mode": "max", "opset": 16}, marks=[thorough, pytest.mark.kernels]),
        pytest.param({"coordinate_transformation_mode": "output_half_pixel"}, marks=slow),
        pytest.param({"mode": "max", "sampling_ratio": 3}, marks=slow),
    ],
    ids=str,
)
def test_roi_align(each_kind, options):
    assert_close(*roi_align(X, *regions(11), **options), device=each_kind)


@on_each_kind
@thorough
@pytest.mark.oclgrind
def test_samples_beyond_every_edge(each_kind):
    x = X[:1, :4, :2, :3]
    assert_close(*roi_align(x, np.float32([[-3, -3, 9, 7]]), [0], output_width=2), device=each_kind)
    assert_close(*one_node("GridSample", [x, 2 * normal(1, 2, 4, 2)], 20, fed=2), device=each_kind)


@slow
@pytest.mark.parametrize(("channels", "dtype", "atol"), [(1, np.float64, 1e-12), (3, np.float32, 2e-5)])
def test_roi_align_of_few_channels(channels, dtype, atol):
    boxes, images = regions(23)
    assert_close(*roi_align(X[:, :channels].astype(dtype), boxes.astype(dtype), images), atol)


@on_each_kind
@thorough
def test_wild_regions_take_no_longer_and_stay_inside(each_kind):
    boxes = np.float32(
        [[-1e9, -1e9, 1e9, 1e9], [0, 0, np.inf, 5], [np.nan] * 4, [9, 9, 2, 2], *[[1, 1, 8, 8]] * 3]
    )
    images = np.array([0, 0, 0, 0, 2, -(2**62), 1])
    [y] = run(*roi_align(X, boxes, images), device=each_kind)
    assert np.abs(y[:6]).max() < 1e-9
    model, feed = roi_align(X, boxes[6:], images[6:])
    assert_alike([y[6:]], peer(model).run(None, feed))
    assert run(*roi_align(X, boxes[:0], images[:0]))[0].shape == (0, 19, 3, 5)


@thorough
def test_regions_keep_their_digits_in_a_float16_run():
    model = parse(
        """(float[1, 4, 4, 3000] x, float[1, 4] boxes) => (float[1, 4, 1, 4] y) {
            features = Conv(x, w)
            y = RoiAlign<output_width = 4, sampling_ratio = 2>(features, boxes, images)
        }""",
        w=normal(4, 4, 1, 1), images=np.zeros(1, np.int64),
    )  # fmt: skip
    feed = {"x": normal(1, 4, 4, 3000), "boxes": np.float32([[2500.7, 1, 2503.3, 2]])}
    assert_matches(model, feed, bound=3e-3, dtype="float16")


def grid_cases():
    for mode, padding, aligns in itertools.product(
        ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        is_quick = (mode, padding, aligns) == ("cubic", "reflection", 0)
        yield pytest.param(mode, padding, aligns, marks=pytest.mark.kernels if is_quick else slow)


@on_each_kind
@pytest.mark.parametrize(("mode", "padding", "aligns"), list(grid_cases()))
def test_grid_sample(each_kind, mode, padding, aligns):
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
    assert_close(*one_node("GridSample", [X, 2 * normal(2, 5, 7, 2)], 20, fed=2, **options), device=each_kind)


@slow
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_grid_sample_of_volumes_and_of_one_pixel(mode):
    for x in normal(2, 3, 4, 1, 5), normal(1, 5, 1, 1):
        grid = normal(len(x), *(3, 4, 2)[: x.ndim - 2], x.ndim - 2)
        assert_close(*one_node("GridSample", [x, grid], 20, fed=2, mode=mode, padding_mode="reflection"))


@thorough
def test_wild_points_stay_inside_and_labels_keep_their_digits():
    labels = 2**60 + np.arange(6).reshape(1, 1, 2, 3)
    grid = np.float32([[[[np.inf, -np.inf], [-1e30, 1e30], [np.nan, 0], [0, 0.5]]]])
    [y] = run(*one_node("GridSample", [labels, grid], 20, fed=2, mode="nearest", padding_mode="border"))
    assert y.ravel().tolist() == [2**60 + 2, 2**60 + 3, 0, 2**60 + 4]


@thorough
def test_affine_grid():
    assert_close(*one_node("AffineGrid", [normal(2, 2, 3), [2, 3, 5, 7]], 20))


def deform_conv(x, kernel, size, **options):
    groups, taps = options.get("offset_group", 1), int(np.prod(kernel))
    weight = normal(6, x.shape[1] // options.get("group", 1), *kernel) / 8
    offsets, mask = (
        2 * normal(len(x), groups * taps * len(kernel), *size),
        normal(len(x), groups * taps, *size),
    )
    model, feed = one_node("DeformConv", [x, weight, offsets, normal(6), mask], 19, 5, **options)
    return model, feed


@on_each_kind
@thorough
@pytest.mark.kernels
def test_deform_conv(each_kind):
    options = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 3], "group": 3, "offset_group": 2}
    assert_close(*deform_conv(channels_last(X[:, :18]), (3, 2), (5, 14), **options), device=each_kind)


@slow
def test_deform_conv_of_one_group():
    model = parse(
        "(float[n, 19, h, w] x, float[n, 18, i, j] d) => (y) { y = DeformConv(x, w, d) }",
        19,
        w=normal(6, 19, 3, 3),
    )
    sizes = (9, 13), (21, 18), (20, 23)
    assert_matches(model, *({"x": normal(2, 19, h, w), "d": normal(2, 18, h - 2, w - 2)} for h, w in sizes))


@slow
@pytest.mark.parametrize("shifts", [[1], [1, 0, -1]])
def test_deform_conv_of_other_ranks(shifts):
    """onnxruntime has only two axes. One whole offset for all taps is a convolution with other padding."""
    rank, size = len(shifts), (4, 5, 6)[: len(shifts)]
    x, w = normal(2, 4, *size), normal(3, 4, *[3] * rank) / 8
    offsets = np.float32(np.tile(shifts, 3**rank).reshape(-1, *[1] * rank) + np.zeros((2, 1, *size)))
    model, feed = one_node("Conv", [x, w], pads=[1 + sign * shift for sign in (-1, 1) for shift in shifts])
    found = run(*one_node("DeformConv", [x, w, offsets], 19, 3, pads=[1] * 2 * rank))
    assert_alike(found, peer(model).run(None, feed))


@on_each_kind
@thorough
def test_max_unpool_undoes_windows_that_overlap(each_kind):
    model = parse(
        """(float[n, c, h, w] x) => (float[n, c, h, w] y, float[n, c, i, j] z) {
            pooled, places = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]>(x)
            shape = Shape(x)
            changed = CumSum(pooled, rows)
            y = MaxUnpool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]>(changed, places, shape)
            z = MaxUnpool<kernel_shape = [3, 3], strides = [2, 2]>(pooled, places)
        }""",
        rows=2,
    )
    assert_matches(model, {"x": X}, {"x": normal(2, 19, 12, 6)}, device=each_kind)


@thorough
def test_max_unpool_drops_an_index_outside_its_result():
    x, places = np.float32([[[1, 2, 3]]]), np.array([[[-1, 4, 6]]])
    [y] = run(*one_node("MaxUnpool", [x, places], fed=2, kernel_shape=[2], strides=[2]))
    assert y.tolist() == [[[0, 0, 0, 0, 2, 0]]]


def test_col2im():
    options = {"strides": [2, 1], "dilations": [1, 4], "pads": [1, 0, 2, 1]}
    assert_close(*one_node("Col2Im", [normal(2, 18, 40), [9, 11], [3, 2]], 18, **options))


@slow
def test_col2im_of_a_volume_with_gaps():
    assert_close(*one_node("Col2Im", [normal(1, 8, 12), [7, 3, 4], [2, 1, 2]], 18, strides=[3, 1, 2]))


@thorough
def test_reverse_sequence():
    assert_close(*one_node("ReverseSequence", [normal(7, 4, 3), [7, 0, 1, 4]], fed=2))
    rows = np.arange(15).reshape(3, 5)
    assert_close(*one_node("ReverseSequence", [rows, [2, 5, 3]], batch_axis=0, time_axis=1))


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "message"),
    [
        ("RoiAlign", [X, *regions(2)], {"output_height": 0}, "output_height=0"),
        ("RoiAlign", [X, *regions(2)], {"sampling_ratio": 10**6}, "from 0 to 256"),
        ("RoiAlign", [X, *regions(2)], {"mode": "sum"}, "mode='sum'"),
        ("DeformConv", [X, normal(1, 1, 1, 1, 1, 1), X], {}, "a 4-D kernel_shape"),
        ("Col2Im", [X[0], [4, 4], [2, 2]], {"strides": [0, 1]}, r"strides=\[0, 1\]"),
        ("ReverseSequence", [X, [1] * 19], {"batch_axis": 0}, "batch_axis equal to time_axis"),
        ("ReverseSequence", [X, [-1] * 19], {}, "a negative length"),
    ],
)
def test_bad_attributes_are_refused_at_load(operator, inputs, options, message):
    with pytest.raises(UnsupportedError, match=message):
        InferenceSession(serialized(one_node(operator, inputs, 22, **options)[0]))


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("RoiAlign", [X, normal(2, 5), [0, 0]], r"regions \(R, 4\)"),
        ("RoiAlign", [X[:, :, :0], *regions(2)], "samples axes of 1 to"),
        ("DeformConv", [X, normal(1, 19, 1, 1), X], r"offsets must have the shape \(2, 2, 9, 13\)"),
        ("Col2Im", [normal(1, 4, 8), [4, 4], [2, 2]], r"has \[3, 3\] blocks"),
        ("ReverseSequence", [X, [1, 1]], "one length for each"),
        ("ReverseSequence", [X, [3] * 19], "an index lies outside"),
    ],
)
def test_inputs_that_do_not_fit_are_named(operator, inputs, message):
    with pytest.raises(Error, match=message):
        run(*one_node(operator, inputs, 22))
