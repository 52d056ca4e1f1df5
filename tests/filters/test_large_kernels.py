"""`ndimage.correlate` by FFT and by separable passes keeps the promises of a direct sum."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from clconv.core.layout import Layout
from clconv.filtering.factors import factors_of
from clconv.filtering.filters import Dense, Separable
from clconv.ops.filter.axis import AxisFilter
from clconv.ops.filter.fft import guard
from clconv.ops.filter.fft.geometry import Geometry
from clconv.ops.filter.separable.problem import PlaneProblem
from clconv.planning.planner import choose
from clconv.runtime.device import restricted
from convolutions import ROUNDS
from filter_references import MODES, assert_rounds_to, bell, hard_array, random_array
from hard_data import KINDS

#: A GPU compiles for each length of transform, which is too slow for CI.
on_each_kind = pytest.mark.parametrize(
    "kind", [pytest.param("cpu", marks=pytest.mark.thorough), pytest.param("gpu", marks=pytest.mark.slow)]
)
SHAPE = 90, 150
WEIGHTS = random_array((25, 26), "float64", 1)
DISC = (np.hypot(*np.ogrid[-12:13, -12:13]) <= 12).astype(np.float64)


def agrees(image, weights, device, algorithm="fft", output=None, **options):
    """Each error is bounded by the largest magnitude under its own non-zero weights."""
    wide, cval = image.astype(np.float64), options.get("cval", 0)
    result = ndimage.correlate(image, weights, output, device=device, algorithm=algorithm, **options)
    expected = scipy.ndimage.correlate(wide, weights, **options)
    finite = np.nan_to_num(np.abs(wide), posinf=0)
    largest = scipy.ndimage.maximum_filter(
        finite, footprint=weights != 0, **options | {"cval": np.nan_to_num(abs(cval))}
    )
    assert_rounds_to(result, expected, np.abs(weights).sum() * largest * (10 if result.itemsize == 8 else 1))
    return result, expected


def troubled(shape, dtype="float32"):
    """Images with each kind of trouble that an FFT would spread."""
    image, middle = random_array(shape, dtype), tuple(length // 2 for length in shape)
    half, corner = np.s_[..., shape[-1] // 2 :], (1,) * len(shape)

    def changed(*changes):
        copy = image.copy()
        for place, value in changes:
            copy[place] = value
        return copy

    yield from (hard_array(shape, dtype, kind) for kind in KINDS)
    yield from (changed((middle, value)) for value in (np.nan, np.inf, 1e6, -1e30, 3e38))
    yield changed((middle, np.inf), (tuple(np.add(middle, 1)), -np.inf), (corner, np.nan))
    yield from (changed((half, image[half] * scale)) for scale in (0, 1e-3, 1e-7, 1e-14))
    yield changed((np.s_[::7], np.nan))
    yield from (image * scale for scale in (0, 1e-30, 1e34))
    yield image * np.logspace(0, -30, shape[-1], dtype=dtype)


@pytest.mark.kernels
@on_each_kind
def test_an_error_comes_from_its_own_window(each_kind):
    for image in troubled(SHAPE):
        agrees(image, WEIGHTS / np.abs(WEIGHTS).sum(), each_kind, mode="constant")


@on_each_kind
def test_the_guard_leaves_most_outputs_to_the_fft(each_kind):
    """Direct sums everywhere would pass the other tests too. Their bits are those of algorithm="dense"."""
    image = random_array((200, 1100), "float32")
    dim, spoilt = image * np.logspace(0, -6, 1100, dtype=np.float32), image.copy()
    spoilt[9, 9] = np.nan
    for one in image, dim, spoilt, image * (image > 2):
        ours, direct = (
            ndimage.correlate(one, WEIGHTS, algorithm=name, device=each_kind) for name in ("fft", "dense")
        )
        assert np.mean(ours[40:] == direct[40:]) < 0.5


@on_each_kind
def test_what_lies_under_a_weight_of_zero_leaves_no_trace(each_kind):
    ring = DISC * (np.hypot(*np.ogrid[-12:13, -12:13]) > 10)
    for image in list(troubled(SHAPE))[1::3]:
        agrees(image, ring / ring.sum(), each_kind)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "window"), [((3000,), (130,)), ((14, 20, 70), (3, 4, 25)), ((40, 60, 3), (6, 25, 1))]
)
def test_signals_volumes_and_channels(shape, window, each_kind):
    weights = random_array(window, "float64", 1)
    for image in list(troubled(shape))[::2]:
        agrees(image, weights / np.abs(weights).sum(), each_kind, mode="constant")


@on_each_kind
def test_borders_and_origins(each_kind):
    image = random_array(SHAPE, "float32")
    for mode in MODES[:5]:
        agrees(image, WEIGHTS, each_kind, mode=mode, cval=3, origin=(-12, 7))
        agrees(image[:9, :11], WEIGHTS[:12], each_kind, mode=mode, cval=3)
    agrees(image, WEIGHTS, each_kind, mode="constant", cval=np.nan)


@on_each_kind
def test_whole_numbers_stay_exact(each_kind):
    image = hard_array(SHAPE, "float32", "whole") * 1001
    image[:, -1] += 0.3
    for weights in DISC, np.rint(3 * WEIGHTS):
        result, expected = agrees(image, weights, each_kind, mode="nearest")
        np.testing.assert_array_equal(result[:, :-14], expected[:, :-14])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        ("uint8", None),
        ("uint16", None),
        ("int16", "float32"),
        ("uint8", "int32"),
        ("float16", None),
        ("float64", None),
    ],
)
def test_other_types(dtype, output, each_kind):
    for kind in KINDS:
        image = hard_array(SHAPE, dtype, kind)
        agrees(image, DISC / DISC.sum(), each_kind, output=output)
        result, expected = agrees(image, DISC, each_kind, output=output)
        if output:
            np.testing.assert_array_equal(result, expected)
    for image in troubled(SHAPE, dtype) if dtype == "float64" else ():
        agrees(image, WEIGHTS, each_kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_offsets_of_64_bits(each_kind, monkeypatch):
    monkeypatch.setattr(Geometry, "index_type", np.dtype(np.int64))
    for image in list(troubled((200, 301)))[::3]:
        agrees(image, WEIGHTS / np.abs(WEIGHTS).sum(), restricted(each_kind))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_device_without_float64(each_kind):
    device = restricted(each_kind, hide=("float64",))
    for image in troubled(SHAPE):
        agrees(image, WEIGHTS / np.abs(WEIGHTS).sum(), device)
    np.testing.assert_array_equal(*agrees(hard_array(SHAPE, "float32", "whole"), DISC, device))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_random_shapes(seed, each_kind):
    rng = np.random.default_rng(seed)
    ndim = seed % 4 + 1
    shape = tuple(rng.integers(3, [4000, 200, 40, 16][ndim - 1], ndim))
    window = np.minimum(rng.integers(1, [500, 30, 9, 5][ndim - 1], ndim), shape)
    window[rng.integers(ndim)] **= ndim < 4
    weights = rng.standard_normal(window) * (rng.random(window) < rng.choice([0.5, 1]))
    weights.flat[0] = 1
    options = {
        "mode": rng.choice(MODES[:5]),
        "origin": [rng.integers(-(n // 2), (n + 1) // 2) for n in window],
    }
    for image in troubled(tuple(np.maximum(shape, 6))):
        agrees(image.T.copy().T if seed % 3 else image, weights / np.abs(weights).sum(), each_kind, **options)


@on_each_kind
def test_the_bound_on_the_error_of_a_transform_has_room(each_kind):
    """The worst input: random signs under one dominant weight."""
    image, weights = np.sign(random_array(SHAPE, "float32")), np.float32(WEIGHTS * 1e-9)
    weights[3, 4] = 1
    error = clconv.signal.fftconvolve(image, weights, device=each_kind) - clconv.signal.fftconvolve(
        image.astype(float), weights, device=each_kind
    )
    assert np.abs(error).max() < guard._ROUNDINGS / 2 * np.finfo(np.float32).epsneg


def method_for(weights, device, precision="highest", cval=0.0, shape=(2160, 3840)):
    layout = Layout.dense(shape, np.dtype(np.float32))
    what = Dense.of(weights, (0, 0), ("constant",) * 2, cval).at(precision)
    problem = what.problems(layout, layout, device)[0]
    return "separable" if isinstance(problem, PlaneProblem) else choose(problem, device)[0].algorithm.name


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_planner_chooses_among_the_three(each_kind):
    large, gaussian = random_array((63, 63), "float64"), np.float32(np.outer(bell(9, 31), bell(12, 31)))
    assert method_for(large[:5, :5], each_kind) == "dense"
    assert method_for(large, each_kind) == "fft"
    assert method_for(large[:21, :21], each_kind, shape=(64, 64)) == "dense"
    assert method_for(np.eye(63), each_kind) == "dense"
    assert method_for(gaussian, each_kind) == method_for(gaussian, each_kind, cval=2.0) == "separable"
    assert method_for(large, each_kind, "exact") == method_for(gaussian, each_kind, "exact") == "dense"


@pytest.mark.thorough
def test_a_long_row_of_taps_is_transformed(cpu):
    row, taps = random_array((200_000,), "float32"), random_array((3001,), "float64") / 2400
    row[70_000], row[100_000:150_000] = np.nan, 0
    layout = Layout.dense(row.shape, row.dtype)
    what = replace(Separable.of([(0, AxisFilter.of(taps, "wrap"))], 0.0), may_transform=True)
    assert choose(what.problems(layout, layout, cpu)[0], cpu)[0].algorithm.name == "fft"
    expected = scipy.ndimage.convolve1d(row.astype(float), taps, mode="wrap", origin=700)
    assert_rounds_to(
        ndimage.convolve1d(row, taps, mode="wrap", origin=700, device=cpu), expected, expected != 0
    )


def test_exact_refuses_the_fft():
    with pytest.raises(NotImplementedError, match="precision='exact'"):
        ndimage.correlate(np.ones(SHAPE), WEIGHTS, algorithm="fft", precision="exact")


def test_which_weights_factor():
    def factors(weights, dtype="float32", keep_level=False):
        return factors_of(np.asarray(weights, np.float64), np.dtype(dtype), keep_level=keep_level)

    whole, gaussian = np.outer([2, -4, 6], [3, 5, 7, 1]), np.float32(np.outer(bell(2, 5), bell(3, 4)))
    assert [row.tolist() for row in factors(whole)] == [[1, -2, 3], [6, 10, 14, 2]]
    assert factors(gaussian, keep_level=True)[0].sum() == pytest.approx(1, abs=1e-14)
    assert factors(gaussian, "float64") is None
    assert factors(whole + np.eye(3, 4)) is None
    assert factors(np.outer([1, 0, 1], [1, 2, 1])) is None
    assert factors(np.outer([0.3, -0.3], [1, 2]), keep_level=True) is None
    assert factors([[np.inf, 1], [1, 1]]) is None


@pytest.mark.thorough
def test_separable_passes_keep_the_promises(cpu):
    weights, whole = (
        np.outer(bell(4, 9), np.linspace(-0.1, 0.2, 20)),
        np.outer(np.arange(1, 16), np.arange(2, 30, 2)),
    )
    layout = Layout.dense((300, 600), np.dtype(np.float32))
    what = Dense.of(weights, (0, 0), ("constant",) * 2, 3.0)
    for one in what, replace(what, data=whole.astype(float).tobytes(), window=whole.shape, cval=0.0):
        assert isinstance(one.problems(layout, layout, cpu)[0], PlaneProblem)
    image = hard_array(layout.shape, "float32", "sparse")
    image[9, 9], image[90, 90], image[200, 200] = np.nan, np.inf, 1e30
    agrees(image, weights, cpu, None, mode="constant", cval=3, origin=(2, -3))
    np.testing.assert_array_equal(
        *agrees(hard_array(layout.shape, "float32", "whole") * 11, whole, cpu, None)
    )


@pytest.mark.thorough
def test_tiles_zarr_and_dask(cpu, monkeypatch):
    import dask.array
    import zarr

    image = random_array(SHAPE, "float32")
    image[44, 74] = np.nan
    expected, scale = (
        scipy.ndimage.correlate(image.astype(float), WEIGHTS, mode="wrap"),
        np.abs(WEIGHTS).sum(),
    )
    monkeypatch.setattr("clconv.filtering.tiles._STORED_TILE_ELEMENTS", 12000)
    for array in dask.array.from_array(image, (45, 75)), zarr.array(image, chunks=(30, 30)):
        assert_rounds_to(
            ndimage.correlate(array, WEIGHTS, mode="wrap", algorithm="fft", device=cpu), expected, scale
        )


@pytest.mark.slow
@pytest.mark.oclgrind
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_tiny_cases(each_kind):
    image = random_array((9, 40), "float32")
    image[3, 3], image[:, 25:] = np.nan, 0
    agrees(image, WEIGHTS[:3, :6], each_kind)
    agrees(random_array((3, 5, 6), "float32"), random_array((2, 2, 3), "float64"), each_kind, mode="constant")
    agrees(random_array((300,), "float32"), WEIGHTS[0], each_kind, mode="wrap")


def test_a_change_to_any_one_weight_is_seen():
    """The caches hash only a sample of the weights."""
    x, weights = np.ones(40, np.float32), np.ones(1000)
    for total, place in enumerate((1, 2, 500, 999), 1001):
        weights[place] = 2
        np.testing.assert_array_equal(ndimage.convolve(x, weights, mode="wrap"), total)
