"""`nodata=` of the two blurs, against a normalised convolution from SciPy in float64."""

import math

import numpy as np
import pytest

import clconv
from clconv import box_blur, gaussian_blur
from clconv.blur import blur_volume, problems_of_blur
from clconv.core.layout import Layout
from clconv.planning import tuner
from clconv.runtime.device import capabilities_of, restricted
from filter_references import MODES, assert_rounds_to, bell, hard_array, separable
from hard_data import KINDS

thorough = pytest.mark.thorough
on_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
GAUSSIAN = [bell(2, 6)] * 2


def with_holes(values, nodata, seed=0):
    """A hole wider than any window here, with one valid pixel in it, and scattered single ones."""
    holes = np.random.default_rng(seed).random(values.shape) < 0.1
    holes[3:24, :25], holes[13, 12] = True, False
    image = np.where(holes, values.dtype.type(nodata), values)
    return image, np.isnan(image) if math.isnan(nodata) else image == image.dtype.type(nodata)


def sums(image, holes, taps, mode, cval):
    """The weighted sums of the valid values, and of their weights. `cval` is None for a border of nodata."""
    border = mode == "constant" and cval is not None
    padding = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}.get(mode)
    widths = [(len(one) // 2,) * 2 for one in taps] + [(0, 0)] * (image.ndim - len(taps))
    inside = tuple(slice(width, width + n) for (width, _), n in zip(widths, image.shape, strict=True))
    for values, fill in (np.where(holes, 0, image.astype(np.float64)), cval), (~holes * 1.0, 1):
        options = {"mode": padding} if padding else {"constant_values": fill if border else 0}
        yield separable(np.pad(values, widths, **options), taps, "constant")[inside]


def assert_blurred(result, image, holes, nodata, taps, mode="renormalize", cval=0, *, is_whole=False):
    result, cval = np.asarray(result), None if cval == nodata else cval
    assert result.dtype == image.dtype
    assert result[holes].tobytes() == image[holes].tobytes()
    totals, weights = (one[~holes] for one in sums(image, holes, taps, mode, cval))
    magnitudes = next(sums(np.abs(image.astype(np.float64)), holes, taps, mode, cval))[~holes] / weights
    found, expected = result[~holes], totals / weights
    assert not (found == image.dtype.type(nodata)).any()
    is_moved = np.abs(expected - nodata) <= 0.51 if image.dtype.kind != "f" else np.zeros(found.shape, bool)
    assert (np.abs(found[is_moved] - expected[is_moved]) <= 1.01).all()
    if is_whole:
        np.testing.assert_array_equal(found[~is_moved], ((totals + weights // 2) // weights)[~is_moved])
    else:
        assert_rounds_to(found[~is_moved], expected[~is_moved], magnitudes[~is_moved])


@pytest.mark.kernels
@on_each_kind
@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("float32", -9999),
        *(
            pytest.param(*case, marks=thorough)
            for case in [
                ("float32", -3.4028235e38),
                ("float32", math.nan),
                ("float32", -math.inf),
                ("uint8", 0),
                ("uint8", 255),
                ("int8", 0),
                ("int16", -32768),
                ("uint16", 65535),
                ("int32", -9999),
                ("float16", -9999),
                ("float16", 0),
                ("float16", math.nan),
                ("float64", -1.7976931348623157e308),
            ]
        ),
    ],
)
def test_each_type_mode_and_kind_of_data(dtype, nodata, each_kind):
    if dtype in ("int32", "float64") and not capabilities_of(each_kind).has("float64"):
        pytest.skip("the device has no float64")
    for seed, (mode, data) in enumerate(zip(MODES * 2, KINDS + KINDS[::-1], strict=True)):
        image, holes = with_holes(hard_array((31, 45, 3), dtype, data, seed), nodata, seed)
        options = {"mode": mode, "cval": 7, "nodata": nodata, "device": each_kind}
        assert_blurred(gaussian_blur(image, 2, **options), image, holes, nodata, GAUSSIAN, mode, 7)
        result, taps = box_blur(image, (2, 3), **options), [np.ones(5), np.ones(7)]
        assert_blurred(
            result,
            image,
            holes,
            nodata,
            taps,
            mode,
            7,
            is_whole=image.itemsize <= 2 and image.dtype.kind != "f",
        )


TERRAIN, HOLES = with_holes(500 + hard_array((31, 45, 3), "float32", "normal"), -9999)


@thorough
@on_each_kind
@pytest.mark.parametrize("algorithm", ["fused", "two_pass", "box"])
@pytest.mark.parametrize("mode", ["constant", "renormalize"])
def test_a_box_of_integers_is_exact_in_every_algorithm(mode, algorithm, each_kind):
    image, holes = with_holes(hard_array((31, 45), "int16", "normal"), -9999)
    for radius in (2,) if algorithm == "fused" else (2, 40):  # the sums of the wider box need float64
        result = box_blur(
            image, radius, mode=mode, cval=7, nodata=-9999, algorithm=algorithm, device=each_kind
        )
        assert_blurred(result, image, holes, -9999, [np.ones(2 * radius + 1)] * 2, mode, 7, is_whole=True)


@thorough
def test_a_wide_box_of_integers_names_the_way_out_without_float64(device):
    with pytest.raises(clconv.Error, match=r"more than 512 pixels of int16.*convert the image to float32"):
        box_blur(np.ones((40, 40), np.int16), 11, nodata=0, device=restricted(device, hide=("float64",)))


@on_each_kind
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(n, marks=thorough) for n in ("int16", "float16"))]
)
def test_a_valid_pixel_never_becomes_nodata(dtype, each_kind):
    """Each middle value has a mean of exactly zero, and stays on its own side of it."""
    rows = np.array([[-1, 2, -1], [1, -2, 1]], dtype)
    step = 1 if dtype == "int16" else np.finfo(dtype).smallest_subnormal
    assert box_blur(rows, (0, 1), nodata=0, device=each_kind)[:, 1].tolist() == [step, -step]


@thorough
def test_nodata_at_the_end_of_the_range_and_past_53_bits():
    bright = np.full((4, 4), 254, np.uint8)
    assert (gaussian_blur(bright, 1, mode="constant", cval=900, nodata=255) == 254).all()
    row = np.array([[2**63 - 1, 2**63 - 2, 0, 2**63 - 1]], np.int64)
    assert box_blur(row, (0, 1), nodata=2**63 - 1).tolist() == [[2**63 - 1, 2**62, 2**62, 2**63 - 1]]
    mask = np.eye(4, dtype=bool)
    np.testing.assert_array_equal(gaussian_blur(mask, 1, nodata=False), mask)


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("uint8", -9999), ("uint8", 256), ("uint8", 0.5), ("uint8", math.nan), ("float32", 1e-60)],
)
def test_a_value_that_the_type_cannot_hold_matches_nothing(dtype, nodata):
    image = np.random.default_rng(0).choice([0, 1, 241, 255], (31, 45, 3)).astype(dtype)  # -9999 wraps to 241
    np.testing.assert_array_equal(gaussian_blur(image, 2, nodata=nodata), gaussian_blur(image, 2))


def test_a_constant_border_of_nodata_takes_no_part():
    result = gaussian_blur(TERRAIN, 2, mode="constant", cval=-9999, nodata=-9999)
    assert_blurred(result, TERRAIN, HOLES, -9999, GAUSSIAN)


def test_nothing_but_nodata_and_no_blur_change_nothing():
    assert (gaussian_blur(np.full_like(TERRAIN, -9999), 2, nodata=-9999) == -9999).all()
    np.testing.assert_array_equal(box_blur(TERRAIN, 0, nodata=-9999), TERRAIN)
    with pytest.raises(TypeError, match="nodata must be a number"):
        box_blur(TERRAIN, 1, nodata="-9999")


def test_views_tensors_and_out():
    image, holes = TERRAIN[::-1, 1:], HOLES[::-1, 1:]
    out = np.zeros((33, 50, 4), np.float32)[1:-1, 3:-3, :3]
    assert gaussian_blur(image, 2, nodata=-9999, out=out) is out
    assert_blurred(out, image, holes, -9999, GAUSSIAN)
    tensor = clconv.asarray(TERRAIN)[::-1, 1:]
    assert gaussian_blur(tensor, 2, nodata=-9999, out=tensor) is tensor
    assert_blurred(tensor, image, holes, -9999, GAUSSIAN)


@pytest.mark.parametrize("mode", ["renormalize", "wrap", "constant"])
def test_tiles_and_dask(mode, device):
    options = {"mode": mode, "cval": 7, "nodata": -9999}
    tiled = gaussian_blur(TERRAIN, 2, **options, device=restricted(device, max_buffer=2**13))
    assert_blurred(tiled, TERRAIN, HOLES, -9999, GAUSSIAN, mode, 7)
    lazy = gaussian_blur(pytest.importorskip("dask.array").from_array(TERRAIN, (16, 20, 3)), 2, **options)
    assert_blurred(lazy.compute(), TERRAIN, HOLES, -9999, GAUSSIAN, mode, 7)


@thorough
@pytest.mark.parametrize("mode", MODES)
def test_volumes_and_single_axes(mode):
    volume, holes = with_holes(hard_array((26, 28, 9, 2), "float32", "offset"), math.nan)
    result = blur_volume(volume, sigma=(1, 0, 2), mode=mode, nodata=math.nan)
    assert_blurred(result, volume, holes, math.nan, [bell(1, 3), [1], bell(2, 6)], mode)
    result = blur_volume(volume, box_radius=(1, 2, 3), mode=mode, nodata=math.nan)
    assert_blurred(result, volume, holes, math.nan, [np.ones(3), np.ones(5), np.ones(7)], mode)
    wide, holes = with_holes(
        hard_array((26, 28, 20), "float32", "offset"), -1
    )  # takes a launch for each axis
    result = box_blur(wide, 2, mode=mode, cval=7, nodata=-1)
    assert_blurred(result, wide, holes, -1, [np.ones(5)] * 2, mode, 7)


@thorough
@on_each_kind
@pytest.mark.parametrize("mode", ["renormalize", "constant"])
def test_premultiply_weights_the_valid_colours_by_alpha(mode, each_kind):
    image, holes = with_holes(hard_array((31, 45, 4), "float32", "one-signed"), -9999)
    result = gaussian_blur(image, 2, mode=mode, premultiply=True, nodata=-9999, device=each_kind)
    assert_blurred(result[..., 3], image[..., 3], holes[..., 3], -9999, GAUSSIAN, mode)
    alpha, holes = np.where(holes[..., 3:], 0, image[..., 3:]), holes[..., :3]
    totals, weights = (separable(alpha * ~holes * one, GAUSSIAN, "constant") for one in (image[..., :3], 1))
    assert_rounds_to(result[..., :3], np.where(holes, -9999, totals / np.maximum(weights, 1e-300)), 4)


@thorough
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_tuners_references_agree(dtype, device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    image = hard_array((31, 45), dtype, "normal")
    problems = problems_of_blur(Layout.dense(image.shape, image.dtype), device, box_radius=2, nodata=0)
    steps = [problem for problem in problems if "nodata" in problem.tuning_key()]
    assert [tuner.tune(problem, device).default.failure for problem in steps] == [None] * 3


@pytest.mark.oclgrind
@thorough
@on_each_kind
def test_a_tiny_case(each_kind):
    row = np.array([[1, 9, 2, 4]], np.uint8)
    assert box_blur(row, (0, 1), nodata=9, device=each_kind).tolist() == [[1, 9, 3, 3]]
