"""Under `ndimage.patch()`, SciPy and scikit-image give the very results that they give without it."""

import itertools
import os
import threading
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
from scipy.ndimage import gaussian_filter as imported_before

import clconv
from clconv.filtering import apply
from clconv.ndimage import patch, patching
from clconv.runtime.device import compiler_of, restricted
from clconv.runtime.fifo_cache import FifoCache
from filter_references import MODES, hard_array, random_array
from hard_data import KINDS

thorough = pytest.mark.thorough
on_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
IMAGE = random_array((37, 70), "float64")
S = scipy.ndimage


@pytest.fixture
def eager(monkeypatch):
    """The patch takes arrays of any size, and waits for their kernels."""
    for name in ("_WORTH_LAUNCHING", "_WORTH_PLANNING", "_WORTH_LOADING", "_WORTH_COMPILING"):
        monkeypatch.setattr(patching, name, 0)
    for name in ("_BUS_RATE", "_REORDER_RATE"):
        monkeypatch.setattr(patching, name, np.inf)


@pytest.fixture
def unprepared(monkeypatch):
    monkeypatch.setattr(patching, "_preparations", FifoCache(8))
    monkeypatch.setattr(patching, "_ready", FifoCache(8))


def counts_if_same(call, device=None):
    """Where the call's passes ran, once its result has been found to be SciPy's."""
    expected = call()
    with patch(device) as active:
        found = call()
    np.testing.assert_array_equal(found, expected, strict=True)
    return dict(active.counts)


def linear_calls(array, mode):
    options = {"mode": mode, "cval": 0.3}
    window = random_array([min(length, 4) for length in array.shape], "float64", 1)
    window[window < -1] = 0
    return [
        partial(S.gaussian_filter, array, (1.2, 7), axes=(0, 1), **options),
        partial(S.gaussian_filter1d, array, 1.5, 1, order=1, **options),
        partial(S.convolve1d, array, [0.1, -0.7, 0, 1 / 3], 0, origin=-1, **options),
        partial(S.uniform_filter, array, (6, 9), origin=(2, 0), axes=(0, 1), **options),
        partial(S.correlate, array, window, origin=-1, **options),
    ]


@pytest.mark.kernels
@on_each_kind
def test_linear_filters_give_scipys_bits(eager, each_kind):
    shapes = (37, 70), (19, 33, 18), (17, 600), (3, 18, 2, 20), (40, 41)
    for number, (shape, mode) in enumerate(zip(shapes, MODES[:5], strict=True)):
        for data in KINDS:
            array = hard_array(shape, "float64", data, number) / 3
            if data == KINDS[0]:
                array.flat[[5, 200, 900]] = np.nan, np.inf, 1e-310
            for call in linear_calls(array, mode):
                assert counts_if_same(call, each_kind).keys() == {"clconv"}


@pytest.mark.oclgrind
@thorough
@on_each_kind
def test_tiny_linear_cases(eager, each_kind):
    array = random_array((16, 7, 3), "float64")
    for call in linear_calls(array, "mirror")[2:4]:
        assert "clconv" in counts_if_same(call, each_kind)


@thorough
@pytest.mark.parametrize(("given", "output"), [("float32", None), ("uint8", None), ("int64", "float32")])
def test_types(eager, given, output):
    array = random_array((30, 41, 3), given)
    array[:12] = array.max()  # truncating the sum of a flat area often loses one
    assert counts_if_same(partial(S.gaussian_filter, array, (2, 3, 0), output=output)) == {"clconv": 2}


def rank_calls(array, mode):
    options = {"mode": mode, "cval": 2, "origin": np.array([-1, 0])}
    footprint = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]])
    return [
        partial(S.maximum_filter, array, (4, 7), **options),
        partial(S.grey_opening, array, footprint=footprint, **options),
        partial(S.percentile_filter, array, 30, footprint=footprint, **options),
    ]


@thorough
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_rank_filters(eager, dtype):
    for mode in MODES[:5]:
        for call in rank_calls(random_array((37, 70), dtype), mode):
            assert counts_if_same(call).keys() == {"clconv"}


@thorough
@pytest.mark.parametrize("name", ["binary_erosion", "binary_dilation"])
@pytest.mark.parametrize("border", [0, 1])
def test_binary_morphology(eager, name, border):
    structure = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]])
    sparse = np.where(IMAGE > 1.5, IMAGE, 0)
    bytes_of_255 = ((sparse == 0) * np.uint8(255)).view(bool)
    for array in (sparse, bytes_of_255):
        call = partial(getattr(S, name), array, structure, border_value=border)
        assert counts_if_same(partial(call, origin=(1, -1))) == {"clconv": 1}
        assert counts_if_same(partial(call, iterations=0, brute_force=True))["clconv"] > 1


def test_any_layout_of_input_and_output(eager):
    def in_place(view):
        array = view(IMAGE.copy())
        return S.gaussian_filter(array, 1, output=array).base

    for view in (np.transpose, lambda x: x[::-1, ::2], lambda x: x.astype(">f8")[:], lambda x: x[:]):
        assert counts_if_same(partial(in_place, view)) == {"clconv": 2}
    assert counts_if_same(partial(S.sobel, IMAGE + 1j * IMAGE[::-1])) == {"clconv": 4}


@thorough
@pytest.mark.parametrize("mode", ["wrap", "reflect"])
def test_an_array_beyond_the_largest_buffer(eager, device, mode):
    small, image = restricted(device, max_buffer=2**17), random_array((150, 200), "float64")
    for call in linear_calls(image, mode) + rank_calls(image, mode)[:1]:
        assert counts_if_same(call, small).keys() == {"clconv"}


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (partial(S.sobel, random_array((30, 40), "uint8")), "type"),
        (partial(S.uniform_filter, IMAGE > 0), "type"),
        (partial(S.uniform_filter1d, IMAGE.ravel(), 5), "shape"),
        (partial(S.correlate, IMAGE[:2], np.ones((9, 3))), "shape"),
        (partial(S.correlate, IMAGE, np.zeros((3, 3))), "weights"),
        (partial(S.correlate1d, IMAGE, [1, np.inf, 1]), "weights"),
        (partial(S.correlate, np.ones((2, 2, 2, 2, 20)), np.ones((2,) * 5)), "unsupported"),
        (partial(S.median_filter, np.where(IMAGE > 1, np.nan, IMAGE), 3), "NaN"),
        (partial(S.maximum_filter, IMAGE, 3, mode="constant", cval=np.nan), "NaN"),
        (partial(S.maximum_filter, (IMAGE > 0) + 2**60, 3), "type"),
        (partial(S.minimum_filter, random_array((30, 40), "uint8"), 3, mode="constant", cval=-1), "type"),
        (partial(S.median_filter, IMAGE, 3, output=np.int8), "type"),
        (partial(S.median_filter, IMAGE[:2], 9), "shape"),
        (partial(S.maximum_filter1d, IMAGE.reshape(-1, 2), 2), "shape"),
        (partial(S.grey_erosion, IMAGE, structure=np.eye(3)), "unsupported"),
        (partial(S.binary_erosion, IMAGE > -1, iterations=2), "unsupported"),
        (partial(S.binary_dilation, IMAGE > 1, mask=IMAGE.T.reshape(IMAGE.shape) > 0), "unsupported"),
    ],
)
def test_what_would_differ_or_is_lacking_stays_with_scipy(eager, call, reason):
    assert counts_if_same(call).keys() == {reason}


def test_errors_stay_scipys(eager):
    frozen = np.broadcast_to(np.zeros(IMAGE.shape), IMAGE.shape)
    for array, options in (IMAGE.astype("f2"), {}), (IMAGE, {"cval": "0"}), (IMAGE, {"output": frozen}):
        with pytest.raises((RuntimeError, TypeError, ValueError)) as theirs:
            S.gaussian_filter(array, 1, **options)
        with patch(), pytest.raises(theirs.type) as ours:
            S.gaussian_filter(array, 1, **options)
        assert (ours.type, str(ours.value)) == (theirs.type, str(theirs.value))


def test_small_arrays_stay_with_scipy():
    assert counts_if_same(partial(S.gaussian_filter, IMAGE, 2)) == {"small": 2}


def test_a_middling_call_is_planned_only_once_it_recurs(eager, unprepared, monkeypatch):
    monkeypatch.setattr(patching, "_WORTH_PLANNING", 1)
    call = partial(S.gaussian_filter, IMAGE, 2)
    assert [counts_if_same(call) for _ in range(2)] == [{"small": 2}, {"clconv": 2}]


def test_a_short_filter_is_not_worth_a_transposition(eager, monkeypatch):
    monkeypatch.setattr(patching, "_REORDER_RATE", 2e8)
    assert counts_if_same(partial(S.correlate1d, IMAGE.T, [1, 2, 1])) == {"transfers": 1}
    assert counts_if_same(partial(S.gaussian_filter1d, IMAGE.T, 3)) == {"clconv": 1}


def test_a_late_failure_in_place_leaves_scipy_the_input(eager, monkeypatch, device):
    def third_fails(*arguments, **options):
        if next(tiles) == 2:
            raise MemoryError
        return at_once(*arguments, **options)

    def in_place():
        array = image.copy()
        return S.gaussian_filter1d(array, 1, output=array)

    small, image = restricted(device, max_buffer=2**17), random_array((150, 200), "float64")
    assert counts_if_same(in_place, small) == {"clconv": 1}
    tiles, at_once = itertools.count(), apply._at_once
    monkeypatch.setattr(apply, "_at_once", third_fails)
    assert counts_if_same(in_place, small) == {"unsupported": 1}


def test_it_reaches_every_import_and_can_be_undone_in_any_order(eager):
    original, stored = S._nd_image.correlate1d, partial(imported_before, sigma=1)
    first, second = patch(), patch()
    from scipy.ndimage import gaussian_filter as imported_after

    stored(IMAGE)
    second.undo()
    imported_after(IMAGE, 1)
    with patch() as third:
        first.undo()
        first.undo()
        S.sobel(IMAGE)
    imported_after(IMAGE, 1)
    assert [one.counts for one in (first, second, third)] == [{"clconv": 2}] * 3
    assert S._nd_image.correlate1d is original


def test_a_wrong_device_is_refused_at_once():
    original = S._nd_image.correlate1d
    with pytest.raises(clconv.Error, match="'abacus' matches none"):
        patch("abacus")
    assert S._nd_image.correlate1d is original


def test_scipy_serves_while_a_thread_compiles(eager, unprepared, monkeypatch, device):
    def held_back(*arguments):
        assert may_go_on.wait(60)
        return prepare(*arguments)

    may_go_on, prepare = threading.Event(), patching._prepare
    monkeypatch.setattr(patching, "_prepare", held_back)
    monkeypatch.setattr(patching, "_WORTH_COMPILING", 3)
    for name in ("has_loaded", "has_binary"):
        monkeypatch.setattr(compiler_of(device), name, lambda source: False)
    assert counts_if_same(partial(S.gaussian_filter, IMAGE, 2)) == {"compiling": 2}
    may_go_on.set()
    patching._background.shutdown()
    assert counts_if_same(partial(S.gaussian_filter, IMAGE[1:], 3)) == {"clconv": 2}


def test_a_build_of_scipy_that_rounds_otherwise_keeps_its_work(eager, unprepared, monkeypatch):
    def off_by_a_bit(x, weights, axis, y, *rest):
        original(x, weights, axis, y, *rest)
        y *= 1 + 2.0**-52

    original = S._nd_image.correlate1d
    monkeypatch.setattr(S._nd_image, "correlate1d", off_by_a_bit)
    with pytest.warns(UserWarning, match="correlate1d rounds differently") as caught:
        assert counts_if_same(partial(S.gaussian_filter, IMAGE, 2)) == {"failed": 2}
    assert len(caught) == 1


def test_a_build_of_scipy_that_fuses_keeps_its_convolutions(eager, monkeypatch):
    def fused(x, weights, axis, y, *rest):
        original(x, weights, axis, y, *rest)
        if len(x) == 2:
            y[1] = Fraction(x[0]) * Fraction(weights[0]) + Fraction(x[1] * weights[1])

    original = S._nd_image.correlate1d
    monkeypatch.setattr(S._nd_image, "correlate1d", fused)
    with pytest.warns(UserWarning, match="fuses multiply-adds") as caught:
        assert counts_if_same(lambda: S.uniform_filter(S.sobel(IMAGE))) == {"clconv": 2}
    assert caught[0].filename == __file__


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_scipy(eager):
    expected = S.sobel(IMAGE)
    with patch() as active:
        if not (child := os.fork()):
            try:
                os._exit(0 if (S.sobel(IMAGE) == expected).all() and active.counts == {"forked": 2} else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def scikit_image_calls():
    from skimage import data, draw, feature, filters, metrics, morphology

    photo = data.camera()[100:196, 180:300]
    # Flat areas and symmetric shapes are full of ties, which a difference in the last bit would break.
    shapes = np.zeros(photo.shape)
    shapes[10:40, 15:55], shapes[draw.disk((65, 80), 14)] = 0.7, 1
    for grey in (shapes, photo / 255):
        yield partial(filters.gaussian, grey, 2)
        yield partial(filters.gaussian, np.dstack([grey, 1 - grey, grey**2]), 2, channel_axis=-1)
        yield partial(filters.sobel, grey)
        yield partial(filters.frangi, grey, (1, 3))
        yield partial(filters.unsharp_mask, grey)
        yield partial(feature.canny, grey, 1.5)
        yield partial(feature.blob_log, grey, 2, 12, 3, 0.05)
        yield partial(feature.corner_harris, grey)
        yield partial(feature.peak_local_max, grey, 3)
        yield partial(metrics.structural_similarity, grey, grey[::-1], data_range=1)
    yield partial(filters.median, photo, morphology.disk(2))
    yield partial(morphology.white_tophat, photo, morphology.disk(2), mode="ignore")
    yield partial(morphology.closing, photo > 100, morphology.disk(2))


@thorough
def test_scikit_image(eager):
    pytest.importorskip("skimage")
    for call in scikit_image_calls():
        assert "clconv" in counts_if_same(call), call.func.__name__
