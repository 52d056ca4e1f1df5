"""Rank filters and morphology against SciPy. The arrays are so small that the general kernels serve nearly all."""

import inspect
import itertools
import warnings

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from clconv.core.element_types import TYPE_NAMES
from clconv.runtime.device import restricted
from filter_references import MODES, random_array
from rank_references import any_bits, assert_same, sorted_rank

VOLUME = random_array((5, 6, 9), "uint8")
IMAGE = random_array((12, 17), "uint8", 1)
BLOBS = scipy.ndimage.uniform_filter(random_array((20, 23), "float32"), 3) > -0.1
ELL = np.array([[1, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1]])

EXTREMES = ["minimum_filter", "maximum_filter"]
GREY = [f"grey_{name}" for name in ("erosion", "dilation", "opening", "closing")]
GREY += ["white_tophat", "black_tophat", "morphological_gradient", "morphological_laplace"]
BINARY = [f"binary_{name}" for name in ("erosion", "dilation", "opening", "closing")]
RANKS = ["median_filter", "rank_filter", "percentile_filter", "minimum_filter1d", "maximum_filter1d"]


def compare(name, image, *arguments, **options):
    expected = getattr(scipy.ndimage, name)(image, *arguments, **options)
    assert_same(getattr(ndimage, name)(image, *arguments, **options), expected)


@pytest.mark.parametrize("name", RANKS + EXTREMES + GREY + BINARY)
def test_the_parameters_are_scipys(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters for module in (ndimage, scipy.ndimage)
    )
    assert list(ours) == [*theirs, "algorithm", "device"]
    assert all((ours[key].default, ours[key].kind) == (one.default, one.kind) for key, one in theirs.items())


@pytest.mark.parametrize("name", ["median_filter", *EXTREMES, *GREY])
def test_footprints_origins_modes_and_axes(name):
    for mode in MODES[:5]:
        compare(name, IMAGE, footprint=ELL, mode=mode, cval=99, origin=(1, -2))
        compare(name, VOLUME, (2, 3, 4), mode=mode, cval=99, origin=(-1, 0, 1))
    compare(name, VOLUME, footprint=ELL, axes=(0, 2), origin=(0, 1))
    compare(name, VOLUME, (4, 3), axes=(2, 0))
    compare(name, VOLUME.T[::-1, :, ::2], 2)
    compare(name, IMAGE[0], 4)


def test_ranks_and_percentiles():
    for rank in 0, 1, -2, -1:
        compare("rank_filter", IMAGE, rank, footprint=ELL)
    for percentile in 0, 30, 99.9, 100, -25, -100:
        compare("percentile_filter", IMAGE, percentile, (3, 4))
    compare("rank_filter", IMAGE, 0, 3, mode=["wrap", "constant"])
    compare("minimum_filter", VOLUME, (3.0, 0, 2), mode=["wrap", "mirror", "nearest"])
    compare("maximum_filter1d", VOLUME, 4, 1, mode="wrap", origin=-2)
    compare("minimum_filter1d", VOLUME, 3)


@pytest.mark.parametrize("name", GREY)
def test_non_flat_structures(name):
    structure = np.arange(12).reshape(3, 4) % 5
    compare(name, IMAGE, structure=structure, origin=(0, -1))
    compare(name, IMAGE.T, footprint=ELL, structure=structure, mode="constant", cval=50)


@pytest.mark.parametrize("name", BINARY)
def test_binary_morphology(name):
    mask = np.random.default_rng(1).random(BLOBS.shape) < 0.8
    for iterations, structure, border in itertools.product([1, 2, 0, 40], [None, np.ones((2, 3))], [0, 1]):
        compare(name, BLOBS, structure, iterations, border_value=border)
        compare(name, BLOBS, structure, iterations, border_value=border, mask=mask)
    compare(name, BLOBS, ELL, 2, origin=(1, 0))
    compare(name, VOLUME & 6, axes=(0, 2))
    compare(name, BLOBS, np.zeros((3, 3)))
    compare(name, np.array(True))


def test_a_repetition_that_never_settles_is_refused():
    with pytest.raises(ValueError, match="never stops changing"):
        ndimage.binary_dilation([0, 1, 0, 0], [1, 0, 1], iterations=0)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", TYPE_NAMES)
def test_every_bit_of_every_type_and_the_place_of_nan(dtype):
    image = any_bits((14, 40), dtype)
    for rank in 0, 2, 5:
        assert_same(ndimage.rank_filter(image, rank, footprint=ELL), sorted_rank(image, ELL, rank))


def test_a_window_far_larger_than_the_array():
    line = IMAGE[:3, :4]
    for mode, rank in itertools.product(MODES[:5], [0, 40, -1]):
        options = {"mode": mode, "cval": 9, "origin": np.array([0, -15])}
        expected = sorted_rank(line, np.ones((3, 31)), rank, **options)
        assert_same(ndimage.rank_filter(line, rank, (3, 31), **options), expected)
    assert (ndimage.maximum_filter(IMAGE, 200_001) == IMAGE.max()).all()
    assert (ndimage.minimum_filter(IMAGE, footprint=np.ones((600, 600))) == IMAGE.min()).all()


def test_a_cval_that_the_type_cannot_hold():
    for cval, held in (-1, 0), (np.inf, 255), (7.9, 7):
        expected = scipy.ndimage.median_filter(IMAGE, 3, mode="constant", cval=held)
        assert_same(ndimage.median_filter(IMAGE, 3, mode="constant", cval=cval), expected)


@pytest.mark.thorough
def test_outputs_of_other_types():
    compare("minimum_filter", IMAGE, 3, output=np.float32, mode="constant", cval=-1.5)
    compare("median_filter", IMAGE, 3, output=np.float32)
    compare("grey_erosion", IMAGE // 64, structure=np.ones((3, 3)), output=np.float32)
    compare("white_tophat", BLOBS, structure=np.ones((3, 3)))
    for name in "morphological_laplace", "black_tophat", "binary_erosion":
        expected, found = (np.empty(IMAGE.shape, np.float32) for _ in range(2))
        window = np.ones((3, 3)) if name == "binary_erosion" else 3
        getattr(scipy.ndimage, name)(IMAGE, window, output=expected)
        assert getattr(ndimage, name)(IMAGE, window, output=found) is found
        assert_same(found, expected)


@pytest.mark.parametrize("name", ["median_filter", "white_tophat", "morphological_laplace"])
def test_tensors_stay_on_the_device_and_output_may_be_the_input(name):
    expected = getattr(scipy.ndimage, name)(IMAGE, 3)
    for image in IMAGE.copy(), clconv.asarray(IMAGE):
        result = getattr(ndimage, name)(image, 3)
        assert type(result) is type(image)
        assert_same(result, expected)
        assert getattr(ndimage, name)(image, 3, output=image) is image
        assert_same(image, expected)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["tiles", "zarr", "dask", "tensor"])
def test_every_kind_of_array(kind, device):
    image = random_array((40, 50), "uint8")
    mask, small = image % 5 > 0, restricted(device, max_buffer=2**13)
    wrap = {
        "tiles": np.asarray,
        "zarr": lambda array: pytest.importorskip("zarr").array(array, chunks=(16, 16)),
        "dask": lambda array: pytest.importorskip("dask.array").from_array(array, 16),
        "tensor": clconv.asarray,
    }[kind]
    for name, given, options in [
        ("median_filter", image, {"size": (4, 3), "mode": "wrap", "origin": (-2, 1)}),
        ("black_tophat", image, {"footprint": ELL, "origin": (1, 0)}),
        ("grey_opening", image, {"size": 4, "mode": "wrap"}),
        ("binary_closing", image > 230, {"iterations": 2, "mask": mask}),
        ("binary_dilation", image > 253, {"iterations": 0, "mask": mask}),
    ]:
        expected = getattr(scipy.ndimage, name)(given, **options)
        options |= {"mask": wrap(mask)} if "mask" in options else {}
        is_cut = kind in ("tiles", "zarr") and options.get("iterations") != 0
        result = getattr(ndimage, name)(wrap(given), device=small if is_cut else None, **options)
        assert kind == "zarr" or type(result) is type(wrap(given))
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("median_filter", {}, "size or a footprint"),
        ("maximum_filter", {}, "size or a footprint"),
        ("grey_erosion", {}, "or a structure"),
        ("median_filter", {"footprint": [1, 1]}, "2 axes"),
        ("median_filter", {"footprint": [[0]]}, "one true element"),
        ("minimum_filter", {"footprint": [[0]]}, "one true element"),
        ("median_filter", {"size": 3, "origin": 2}, "origin"),
        ("median_filter", {"size": 3, "mode": ["wrap"] * 2}, "sequence of modes"),
        ("maximum_filter", {"footprint": ELL, "mode": ["wrap"] * 2}, "sequence of modes"),
        ("rank_filter", {"rank": 9, "size": 3}, "from -9 to 8"),
        ("rank_filter", {"rank": 0.5, "size": 3}, "integer"),
        ("percentile_filter", {"percentile": 101, "size": 3}, "percentile"),
        ("minimum_filter1d", {"size": 0}, "size"),
        ("binary_erosion", {"iterations": 1.5}, "iterations"),
        ("binary_erosion", {"mask": BLOBS}, "mask has shape"),
        ("binary_erosion", {"structure": [1, 1]}, "2 axes"),
    ],
)
def test_errors_name_the_cause_and_have_scipys_type(name, options, message):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as theirs:
        getattr(scipy.ndimage, name)(IMAGE, **options)
    with pytest.raises(clconv.Error, match=message) as ours:
        getattr(ndimage, name)(IMAGE, **options)
    assert isinstance(ours.value, theirs.type)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("median_filter", {"size": 513}),
        ("median_filter", {"size": 10**9}),
        ("maximum_filter", {"size": 200_003}),
        ("grey_erosion", {"structure": np.broadcast_to(1.0, (10**5, 10**5))}),
        ("binary_dilation", {"structure": np.broadcast_to(True, (10**5, 10**5))}),
    ],
)
def test_a_footprint_beyond_the_limit_is_refused_at_once(name, options):
    with pytest.raises(ValueError, match=r"262,144|200,001"):
        getattr(ndimage, name)(IMAGE, **options)


@pytest.mark.parametrize("name", ["median_filter", "maximum_filter", "grey_opening"])
def test_size_beside_a_footprint_warns_at_the_caller(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        getattr(ndimage, name)(IMAGE, 3, ELL)
    assert [(str(one.message), one.filename) for one in caught] == [
        ("ignoring size because footprint is set", __file__)
    ]


def test_an_earlier_call_never_decides_how_arguments_are_read():
    size = [3, 3]
    for size[1] in 3, 5:
        assert_same(ndimage.median_filter(IMAGE, size), scipy.ndimage.median_filter(IMAGE, size))
    for whole, equal in (3, 3.0), ((3, 5), (3, 5.0)):
        assert_same(ndimage.median_filter(IMAGE, whole), scipy.ndimage.median_filter(IMAGE, whole))
        with pytest.raises(TypeError, match="size must be an integer"):
            ndimage.median_filter(IMAGE, equal)
