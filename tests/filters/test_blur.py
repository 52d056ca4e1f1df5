"""`gaussian_blur`, `box_blur` and `separable_filter`, as users call them."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import clconv
from clconv import box_blur, gaussian_blur, separable_filter
from clconv.blur import problems_of_blur
from clconv.core.layout import Layout
from clconv.planning import tuner
from clconv.planning.planner import choose
from clconv.runtime.device import capabilities_of, restricted
from filter_references import (
    MODES,
    assert_rounds_to,
    bell,
    exact_box,
    hard_array,
    magnitudes,
    random_array,
    separable,
)
from hard_data import KINDS

thorough = pytest.mark.thorough
RARER_TYPES = [pytest.param(name, marks=thorough) for name in ("int16", "float16", "float64")]


def blurred(image, sigma, mode="renormalize", cval=0):
    sigmas = np.broadcast_to(sigma, 2)
    return separable(image, [bell(one, math.ceil(3 * one)) for one in sigmas], mode, cval)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", *RARER_TYPES])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("data", KINDS)
def test_each_type_and_mode(dtype, mode, data):
    image = hard_array((37, 52, 3), dtype, data)
    result = gaussian_blur(image, (1.9, 2), mode=mode, cval=5)
    assert (type(result), result.dtype) == (np.ndarray, image.dtype)
    assert_rounds_to(
        result, blurred(image, (1.9, 2), mode, 5), blurred(np.abs(image * 1.0), (1.9, 2), mode, 5)
    )
    result = box_blur(image, (5, 6), mode=mode, cval=5)
    if image.dtype.kind == "f":
        taps = [np.ones(11) / 11, np.ones(13) / 13]
        assert_rounds_to(result, separable(image, taps, mode, 5), magnitudes(image, taps, mode, 5))
    else:
        np.testing.assert_array_equal(result, exact_box(image, (5, 6), mode, 5))


@thorough
@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2, 5, 17, 40])),
    st.tuples(st.integers(0, 12), st.integers(0, 12)),
    st.sampled_from(MODES),
    st.integers(0, 2**20),
)
def test_any_taps_and_channels(shape, radii, mode, seed):
    rng = np.random.default_rng(radii)
    taps = [rng.uniform(0.1 if mode == "renormalize" else -1, 1, 2 * radius + 1) for radius in radii]
    for data in KINDS:
        image = hard_array(shape, "float32", data, seed)
        result = separable_filter(image, *taps, mode=mode, cval=2)
        assert_rounds_to(result, separable(image, taps, mode, 2), magnitudes(image, taps, mode, 2))


def test_it_correlates_and_taps_x_defaults_to_taps_y():
    impulse = np.zeros((5, 5), np.float32)
    impulse[2, 2] = 1
    np.testing.assert_array_equal(
        separable_filter(impulse, [1, 2, 3])[1:4, 1:4], np.outer([3, 2, 1], [3, 2, 1])
    )


def test_integers_round_ties_to_even_and_saturate():
    row = np.array([[0, 1, 2, 3, 4, 200]], np.uint8)
    assert separable_filter(row, [1], [0, 0.5, 0.5], mode="nearest").tolist() == [[0, 2, 2, 4, 102, 200]]
    assert separable_filter(row, [1], [0, 2, -0.5], mode="nearest").tolist() == [[0, 1, 2, 4, 0, 255]]


def test_zero_changes_nothing_and_gives_a_copy():
    image = random_array((6, 7), "uint8")
    for result in gaussian_blur(image, 0), box_blur(image, 0), gaussian_blur(image, 3, radius=0):
        np.testing.assert_array_equal(result, image)
        assert not np.shares_memory(result, image)


def test_an_empty_image_gives_an_empty_result():
    assert gaussian_blur(np.empty((0, 9, 3), np.uint8), 2).shape == (0, 9, 3)


class TestWhatOthersGotWrong:
    @pytest.mark.parametrize("mode", MODES)
    def test_the_largest_uint16_stays_flat(self, mode):
        white = np.full((100, 100), 65535, np.uint16)
        assert (gaussian_blur(white, 2, mode=mode, cval=65535) == 65535).all()
        assert (box_blur(white, 6, mode=mode, cval=65535) == 65535).all()

    @thorough
    def test_uint16_sums_pass_32_bits(self):
        image = random_array((270, 280), "uint16") | 0xFF00
        np.testing.assert_array_equal(box_blur(image, 130), exact_box(image, (130, 130), "renormalize"))

    @pytest.mark.parametrize("shape", [(3, 12), (1, 1)])
    @pytest.mark.parametrize("mode", MODES)
    def test_an_image_smaller_than_the_filter(self, shape, mode):
        image, taps = random_array(shape, "float32"), np.arange(1, 10) / 45
        assert_rounds_to(
            separable_filter(image, taps, mode=mode, cval=3), separable(image, [taps] * 2, mode, 3), 3
        )
        assert_rounds_to(box_blur(image, 4, mode=mode), separable(image, [np.ones(9) / 9] * 2, mode), 3)
        if mode != "renormalize":
            window = random_array((9, 9), "float64")
            expected = ndimage.correlate(image.astype(np.float64), window, mode=mode, cval=3)
            assert_rounds_to(clconv.ndimage.correlate(image, window, mode=mode, cval=3), expected, 10)

    @pytest.mark.parametrize("algorithm", [None, "fused", "two_pass", "box"])
    @pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
    def test_one_bad_value_spoils_only_its_windows(self, bad, algorithm):
        image = random_array((51, 51), "float32")
        expected = ndimage.uniform_filter(image.astype(np.float64), 5)
        image[20, 30] = bad
        result = box_blur(image, 2, mode="reflect", algorithm=algorithm)
        spoiled = ~(np.abs(result - expected) < 1e-5)
        assert spoiled.sum() == 25
        assert spoiled[18:23, 28:33].all()

    @pytest.mark.parametrize("blur", [gaussian_blur, box_blur])
    def test_a_red_disc_on_transparent_green_gets_no_fringe(self, blur):
        y, x = np.ogrid[:40, :48]
        image = np.where(((y - 20) ** 2 + (x - 24) ** 2 < 100)[..., None], (255, 0, 0, 255), (0, 255, 0, 0))
        image = image.astype(np.uint8)
        result, plain = blur(image, 2, premultiply=True), blur(image, 2)
        visible = result[..., 3] > 0
        assert (result[visible][:, :3] == (255, 0, 0)).all()
        np.testing.assert_array_equal(result[..., 3], plain[..., 3])
        assert plain[visible][:, 1].max() > 200


def test_premultiply_weighs_colour_by_alpha():
    image = random_array((20, 31, 4), "uint8")
    alpha = image[..., 3:].astype(np.float64)
    expected = np.dstack([blurred(image[..., :3] * alpha, 2) / blurred(alpha, 2), blurred(alpha, 2)])
    assert_rounds_to(gaussian_blur(image, 2, premultiply=True), expected)


IMAGE = np.ones((8, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: gaussian_blur(IMAGE, -1), ValueError, "sigma .* not -1"),
        (lambda: gaussian_blur(IMAGE, math.nan), ValueError, "sigma .* not nan"),
        (lambda: gaussian_blur(IMAGE, (1, math.inf)), ValueError, "sigma .* not inf"),
        (lambda: gaussian_blur(IMAGE, 1e12), ValueError, "limit is 100,000"),
        (lambda: gaussian_blur(IMAGE, (1, 2, 3)), ValueError, "sigma must be one value or 2"),
        (lambda: gaussian_blur(IMAGE, "2"), TypeError, "sigma must be a number"),
        (lambda: gaussian_blur(IMAGE, 1, radius=10**12), ValueError, "radius must be from 0 to 100,000"),
        (lambda: box_blur(IMAGE, 10**30), ValueError, "radius must be from 0 to 100,000"),
        (lambda: box_blur(IMAGE, -1), ValueError, "radius"),
        (lambda: box_blur(IMAGE, 1.5), TypeError, "radius must be an integer"),
        (lambda: box_blur(IMAGE.astype("u1"), 1, mode="constant", cval=300), ValueError, "cval"),
        (lambda: box_blur(IMAGE, 1, mode="edge"), ValueError, "mode 'edge' is unknown"),
        (lambda: box_blur(IMAGE, 1, premultiply=True), ValueError, "alpha"),
        (lambda: box_blur(IMAGE[0], 1), ValueError, r"\(H, W\)"),
        (lambda: box_blur(IMAGE * 1j, 1), TypeError, "real numbers"),
        (lambda: box_blur(IMAGE, 1, out=np.empty((8, 9), "f")), ValueError, "out has shape"),
        (lambda: box_blur(IMAGE, 1, out=np.empty((8, 8))), TypeError, "out has type"),
        (lambda: box_blur(IMAGE, 1, algorithm="magic"), ValueError, "'magic' is unknown"),
        (lambda: gaussian_blur(IMAGE, 1, algorithm="box"), NotImplementedError, "equal taps"),
        (lambda: separable_filter(IMAGE, [1, 1]), ValueError, "odd length"),
        (lambda: separable_filter(IMAGE, [1, np.nan, 1]), ValueError, "finite"),
        (lambda: separable_filter(IMAGE, [-1, 0, 1], mode="renormalize"), ValueError, "sums to zero"),
        (lambda: separable_filter(IMAGE, [1, -1, 1], mode="renormalize"), ValueError, "zero at a border"),
    ],
)
def test_mistakes_get_a_clear_error(call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call()
    assert isinstance(caught.value, clconv.Error)


def test_a_derivative_into_an_unsigned_type_warns():
    with pytest.warns(UserWarning, match=r"output=np\.float32") as caught:
        separable_filter(np.ones((4, 4), np.uint8), [-1, 0, 1])
    assert caught[0].filename == __file__


VIEWS = {
    "cropped": lambda a: a[3:-2, 5:-1],
    "reversed": lambda a: a[::-1, ::-1, ::-1],
    "strided": lambda a: a[::2, ::3],
    "transposed": lambda a: a.transpose(1, 0, 2),
    "planar": lambda a: np.ascontiguousarray(a.transpose(2, 0, 1)).transpose(1, 2, 0),
    "one channel": lambda a: a[..., 1],
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "out of line": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    image = VIEWS[name](random_array((30, 44, 3), "float32"))
    assert_rounds_to(gaussian_blur(image, 2), blurred(image, 2))


def test_out_may_be_a_view_or_the_input():
    image = random_array((30, 44, 3), "float32")
    expected, canvas = blurred(image, 2), np.zeros((34, 50, 4), np.float32)
    inside = canvas[2:-2, 3:-3, :3]
    assert gaussian_blur(image, 2, out=inside) is inside
    assert_rounds_to(inside, expected)
    assert np.count_nonzero(canvas) == inside.size
    tensor = clconv.asarray(image)
    assert gaussian_blur(tensor, 2, out=tensor) is tensor
    assert_rounds_to(tensor, expected)
    assert_rounds_to(gaussian_blur(image, 2, out=image), expected)


def test_a_tensor_gives_a_tensor():
    image = random_array((30, 44, 3), "float32")
    result = gaussian_blur(clconv.asarray(image)[1:, 2:], 2)
    assert isinstance(result, clconv.Tensor)
    assert_rounds_to(result, blurred(image[1:, 2:], 2))


def test_threads_share_plans():
    images = [random_array((30, 44, 3), "float32", seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda image: gaussian_blur(image, 2), images))
    for image, result in zip(images, results, strict=True):
        assert_rounds_to(result, blurred(image, 2))


@thorough
@pytest.mark.parametrize("mode", MODES)
def test_a_radius_far_beyond_the_image(mode):
    image = random_array((7, 9), "float32")
    assert_rounds_to(gaussian_blur(image, 700, mode=mode), blurred(image, 700, mode), 3)
    assert_rounds_to(box_blur(image, 3000, mode=mode), separable(image, [np.ones(6001) / 6001] * 2, mode), 3)


@thorough
def test_a_small_gpu_without_options(gpu):
    small = restricted(gpu, kind="gpu", hide=("float64", "subgroups", "ptx"), local_bytes=16384, max_group=64)
    image = random_array((40, 50, 3), "uint8")
    assert_rounds_to(gaussian_blur(image, 12, device=small), blurred(image, 12))
    np.testing.assert_array_equal(
        box_blur(image, 200, device=small), exact_box(image, (200, 200), "renormalize")
    )
    with pytest.raises(clconv.Error, match="no float64"):
        gaussian_blur(image.astype(np.float64), 1, device=small)


@thorough
def test_tuning_a_blur(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    image = random_array((64, 96, 4), "uint8")
    (problem,) = problems_of_blur(Layout.dense(image.shape, image.dtype), device, box_radius=3)
    report = tuner.tune(problem, device, limit=4 if capabilities_of(device).kind == "cpu" else 8)
    assert [trial.failure for trial in report.trials if trial.failure] == []
    choice, reason = choose(problem, device)
    assert (choice, reason[:5]) == (report.winner.choice, "tuned")
    np.testing.assert_array_equal(box_blur(image, 3), exact_box(image, (3, 3), "renormalize"))


@pytest.mark.slow
def test_more_than_two_billion_elements():
    rows = random_array((64, 16384, 4), "uint8")
    image = np.tile(rows, (513, 1, 1))
    result = gaussian_blur(clconv.asarray(image), 2)[-40:].numpy()
    assert image.size > 2**31
    assert_rounds_to(result, blurred(rows, 2)[-40:])
