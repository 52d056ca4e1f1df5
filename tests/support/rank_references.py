"""A reference for rank filters that sorts every window, and data that holds every kind of bit pattern."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clconv.core.element_types import dtype_named

_PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


def any_bits(shape, dtype, seed=0):
    """Integers over their whole range. Floats have NaNs of both signs, infinities, zeros and subnormals."""
    rng, dtype = np.random.default_rng(seed), dtype_named(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    values = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    if dtype.kind not in "iu":
        for special in np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0:
            values[rng.random(shape) < 0.004] = special
    return values


def sorted_rank(image, footprint, rank, mode="reflect", cval=0, origin=0):
    """Unlike SciPy, it has a place for NaN, keeps all 64 bits, and takes an axis much shorter than the window."""
    footprint, dtype = np.asarray(footprint, bool), image.dtype
    before = np.array(footprint.shape) // 2 + origin
    widths = np.transpose([before, footprint.shape - before - 1])
    with np.errstate(invalid="ignore"):
        image = image if dtype.kind in "biu" else image.astype(np.float64)
    if mode == "constant":
        padded = np.pad(image, widths, constant_values=image.dtype.type(cval))
    else:
        padded = image
        for axis, (length, width) in enumerate(zip(image.shape, widths, strict=True)):
            padded = padded.take(np.pad(np.arange(length), width, _PAD_MODES[mode]), axis)
    windows = sliding_window_view(padded, footprint.shape)[..., footprint]
    return np.sort(windows)[..., rank].astype(dtype)


def assert_same(found, expected):
    found = np.asarray(found)
    assert found.dtype == expected.dtype
    assert found.shape == expected.shape
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            *(a if a.dtype.kind in "biu" else a.astype(float) for a in (found, expected))
        )
