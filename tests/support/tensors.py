"""Data, layouts and comparisons for the tests of arithmetic on tensors."""

import numpy as np

import clconv
from clconv.core.element_types import TYPE_NAMES, dtype_named, finfo, is_float
from clconv.runtime.device import capabilities_of, pinned_transfers, restricted

DTYPES = [dtype_named(name) for name in TYPE_NAMES]
_SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 0.1, 2, -3, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    """The values at which a function of this type has its special cases."""
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        limits = finfo(dtype)
        return np.array([*_SPECIAL, limits.max, -limits.max, limits.tiny], np.float64).astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max, limits.max - 1, limits.min]
    return np.array(values + [-1, -2, -7] * (dtype.kind == "i"), dtype)


def ordinary_values(dtype, shape, rng):
    """A quarter are zero, and a quarter of the floats are whole."""
    values = rng.standard_normal(shape) * 4
    values = np.where(rng.random(shape) < 0.25, np.round(values), values) * (rng.random(shape) < 0.75)
    return np.asarray(np.abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def strided(values, rng, device=None):
    """A tensor of these values, as a view with a random order of axes, steps, directions and offset."""
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, 1, -1, 2], values.ndim)
    starts = rng.integers(0, 2, values.ndim)
    lengths = starts + np.abs(steps) * values.shape
    whole = np.full(lengths[order].astype(int), 77, values.dtype)

    def view(x):
        x = x.transpose(np.argsort(order).tolist())[(*(slice(start, None) for start in starts), ...)]
        return x[(*(slice(None, None, step) for step in steps), ...)]

    view(whole)[...] = values
    return view(clconv.asarray(whole, device=device))


def assert_matches(tensor, expected, ulps=0, scale=0.0):
    """The type, the shape and every element. Floats may differ by `ulps` of their own size plus `scale`."""
    assert isinstance(tensor, clconv.Tensor)
    found, expected = tensor.numpy(), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if not is_float(found.dtype):
        np.testing.assert_array_equal(found, expected)
        return
    limits = finfo(found.dtype)
    relative, least = ulps * float(limits.eps), ulps * float(limits.smallest_subnormal)
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(found, expected, rtol=relative, atol=least + relative * scale)


def with_own_memory(device):
    """The device, but moving data as a GPU does."""
    limits = capabilities_of(device)
    variant = restricted(device, kind=limits.kind, local_bytes=limits.local_bytes, max_group=limits.max_group)
    variant._backend.shares_host_memory = False
    assert pinned_transfers(variant)
    return variant
