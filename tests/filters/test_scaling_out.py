"""Each family of filters gives SciPy's result in tiles, on Zarr, and lazily on Dask and xarray."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import clconv
from clconv.filtering import apply
from clconv.runtime.device import restricted
from filter_references import random_array

pytestmark = pytest.mark.thorough

IMAGE = random_array((131, 170), "float32")
MASK, FIELD = IMAGE > -0.8, IMAGE + 1j * IMAGE[::-1]
WINDOW = random_array((9, 12), "float32", 1) / 8
FOOTPRINT = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]], bool)
CHUNKS = 50, 64

#: A function of `ndimage` or `signal`, its input, and its other arguments.
CASES = {
    "median": ("ndimage.median_filter", IMAGE, {"size": 3, "mode": "wrap"}),
    "percentile": (
        "ndimage.percentile_filter",
        IMAGE,
        {"percentile": 30, "footprint": FOOTPRINT, "origin": (1, -2)},
    ),
    "maximum": ("ndimage.maximum_filter", IMAGE, {"size": (6, 9), "mode": ["constant", "wrap"], "cval": 1}),
    "opening": ("ndimage.grey_opening", IMAGE, {"size": (4, 5), "mode": "wrap", "origin": (1, -1)}),
    "top-hat": ("ndimage.black_tophat", IMAGE, {"footprint": FOOTPRINT, "mode": "mirror"}),
    "gradient": ("ndimage.morphological_gradient", IMAGE, {"size": 3}),
    "binary closing": ("ndimage.binary_closing", ~MASK, {"structure": FOOTPRINT, "iterations": 2}),
    "masked erosion": ("ndimage.binary_erosion", MASK, {"iterations": 2, "mask": IMAGE[::-1] > -1}),
    "complex": ("ndimage.convolve", FIELD, {"weights": WINDOW[:3, :4] * (1 + 2j), "mode": "wrap"}),
    "complex magnitude": ("ndimage.gaussian_gradient_magnitude", FIELD, {"sigma": 1}),
    "fft": ("ndimage.correlate", IMAGE, {"weights": WINDOW, "origin": (2, -3), "algorithm": "fft"}),
    "full convolution": ("signal.fftconvolve", IMAGE, {"in2": WINDOW}),
    "valid correlation": ("signal.correlate2d", IMAGE, {"in2": WINDOW, "mode": "valid"}),
}


@pytest.fixture(scope="module")
def small(device):
    return restricted(device, max_buffer=2**16)


@pytest.fixture(params=CASES)
def case(request, small):
    """The input, a function that filters any kind of array, and one that checks its result."""
    path, array, options = CASES[request.param]
    module, name = path.split(".")
    theirs = {key: value for key, value in options.items() if key != "algorithm"}
    expected = getattr(getattr(scipy, module), name)(array, **theirs)
    is_sum = {"weights", "sigma", "in2"} & options.keys()

    def check(found):
        np.testing.assert_allclose(found, expected, rtol=0, atol=5e-5 if is_sum else 0, strict=True)

    return (
        array,
        lambda x, **more: getattr(getattr(clconv, module), name)(x, **options, **more, device=small),
        check,
    )


@pytest.fixture
def pieces(monkeypatch):
    """The size of each piece that reaches the device."""
    sizes, at_once = [], apply._at_once

    def recording(what, array, *arguments, **options):
        sizes.append(array.size)
        return at_once(what, array, *arguments, **options)

    monkeypatch.setattr(apply, "_at_once", recording)
    return sizes


def test_in_tiles(case, pieces):
    array, call, check = case
    check(call(array))
    assert max(pieces) < array.size


def test_from_zarr_to_zarr(case, pieces, tmp_path, request):
    zarr = pytest.importorskip("zarr")
    array, call, check = case
    stored = zarr.create_array(tmp_path / "in", data=array, chunks=CHUNKS)
    check(call(stored))
    if CASES[request.node.callspec.params["case"]][0].startswith("ndimage"):
        out = zarr.create_array(tmp_path / "out", shape=array.shape, dtype=array.dtype, chunks=CHUNKS)
        assert call(stored, output=out) is out
        check(out[...])
    assert max(pieces) < array.size


def test_lazily_on_dask(case, pieces):
    da = pytest.importorskip("dask.array")
    array, call, check = case
    lazy = call(da.from_array(array, CHUNKS))
    assert (type(lazy), pieces) == (da.Array, [])
    check(lazy.compute())
    assert max(pieces) < array.size


def test_the_manuals_xarray_example_stays_lazy(pieces):
    da, _ = pytest.importorskip("dask.array"), pytest.importorskip("xarray")
    page = (Path(__file__).parents[2] / "docs" / "scaling-out.md").read_text("utf-8")
    names = {"da": da, "ndimage": clconv.ndimage}
    exec(re.search(r"## xarray.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    movie, clean = names["movie"], names["clean"]
    assert (type(clean.data), pieces) == (da.Array, [])
    assert (clean.dims, clean.attrs, clean.chunks) == (movie.dims, movie.attrs, movie.chunks)
    assert clean.time.equals(movie.time)
    np.testing.assert_array_equal(clean[3].values, scipy.ndimage.median_filter(movie[3].values, 3))
    assert sum(pieces) < movie.size / 2
