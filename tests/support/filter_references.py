"""Independent references in float64, from SciPy, and the data that the filter tests share."""

import numpy as np
from scipy import ndimage

import clconv
from clconv.runtime.device import capabilities_of
from hard_data import draw

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "renormalize")
#: For the long random comparisons: a kind of device, and its limits.
DEVICES = {
    "cpu": ("cpu", {}),
    "cpu of 4 lanes": ("cpu", {"vector_width": 4, "compute_units": 7}),
    "cpu of 16 lanes": ("cpu", {"vector_width": 16, "compute_units": 32}),
    "gpu": ("gpu", {}),
    "small gpu": ("gpu", {"local_bytes": 16384, "max_group": 64}),
}


def random_array(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape, dtype, endpoint=True)


def hard_array(shape, dtype, kind, seed=0):
    """One of `hard_data.KINDS` in any type. For integers, an offset or an outlier lies at the top of the range."""
    dtype, values = np.dtype(dtype), draw(np.random.default_rng(seed), shape, kind, np.float64)
    if dtype.kind == "f":
        return values.astype(dtype)
    if kind == "normal":
        return random_array(shape, dtype, seed)
    top = min(np.iinfo(dtype).max, 2**40)
    scale = {"whole": 1, "offset": top / 103, "outlier": max(top / 1000, 1)}.get(kind, top / 3)
    return np.clip(np.rint(scale * (np.abs(values) if dtype.kind == "u" else values)), -top, top).astype(
        dtype
    )


def bell(sigma, radius):
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    return taps / taps.sum()


def separable(image, all_taps, mode, cval=0):
    """The unrounded result of one filter for each leading axis. Each pass pads with `cval` anew."""
    result = np.asarray(image, np.float64)
    for axis, taps in enumerate(all_taps):
        taps = np.asarray(taps, np.float64)
        if mode == "renormalize":
            kept = ndimage.correlate1d(np.ones_like(result), taps, axis, mode="constant")
            result = ndimage.correlate1d(result, taps, axis, mode="constant") * taps.sum() / kept
        else:
            result = ndimage.correlate1d(result, taps, axis, mode=mode, cval=cval)
    return result


def magnitudes(image, all_taps, mode, cval=0):
    """For each output of `separable`, the sum of its terms' magnitudes."""
    return separable(np.abs(np.asarray(image, np.float64)), map(np.abs, all_taps), mode, abs(cval))


def exact_box(image, radii, mode, cval=0):
    """(sum + n // 2) // n, from padded running sums in int64."""
    padding = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}.get(mode)

    def window_sums(values, fill):
        widths = [(r, r) for r in radii] + [(0, 0)] * (values.ndim - 2)
        values = np.pad(values, widths, padding) if padding else np.pad(values, widths, constant_values=fill)
        for axis, radius in enumerate(radii):
            running = np.insert(np.cumsum(values, axis), 0, 0, axis).swapaxes(0, axis)
            values = (running[2 * radius + 1 :] - running[: -2 * radius - 1]).swapaxes(0, axis)
        return values

    wide = np.asarray(image, np.int64)
    counts = window_sums(np.ones_like(wide), int(mode == "constant"))
    return (window_sums(wide, cval if mode == "constant" else 0) + counts // 2) // counts


def assert_rounds_to(result, expected, scale=None):
    """`result` is `expected` rounded to its own type, give or take 1e-5 of `scale`, in every element.

    `scale` is the data's magnitude, or for each element the sum of its terms' magnitudes. With the latter, an
    outlier excuses no error outside its own windows, and a window of zeros must give zero.
    """
    result = np.asarray(result)
    assert result.shape == expected.shape
    scale = np.nanmax(np.abs(expected), initial=0) if scale is None else scale
    if result.dtype.kind == "f":
        slack = {2: 1e-3, 4: 1e-5, 8: 1e-12}[result.itemsize] * scale
        slack = slack + 6e-8 * (result.itemsize == 2) * (scale > 0)  # float16's subnormals
    else:
        limits = np.iinfo(result.dtype)
        expected = np.clip(expected, limits.min, limits.max)
        slack = 0.5 + (1e-5 if result.itemsize <= 2 else 1e-12) * scale
        if result.dtype == np.uint8 and capabilities_of(clconv.device()).has("mma"):
            slack = np.maximum(slack, 0.51)  # tensor cores hold taps and sums in 16 bits
    result, slack = result.astype(np.float64), np.broadcast_to(slack, result.shape)
    with np.errstate(invalid="ignore"):
        is_right = (np.abs(result - expected) <= slack) | (result == expected)
    if len(wrong := np.argwhere(~(is_right | (np.isnan(result) & np.isnan(expected))))):
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {result.size} are wrong; at {at}, {result[at]} is not {expected[at]} ± {slack[at]}"
        )
