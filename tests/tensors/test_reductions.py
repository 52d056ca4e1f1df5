"""Reductions, running sums and searches against NumPy."""

import warnings

import numpy as np
import pytest

from clconv import array_api as xp
from clconv import asarray
from clconv.array_api.searching import true_positions
from clconv.core.element_types import is_float
from clconv.runtime.device import restricted
from tensors import DTYPES, assert_matches, ordinary_values, strided

METHODS = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"]


def check(name, x, tensor, **options):
    """The type is NumPy's, and the values are those that it finds in float64."""
    with warnings.catch_warnings(action="ignore"):
        dtype = getattr(np, name)(x, **options).dtype
        wide = x.astype(np.float64) if is_float(x.dtype) else x
        expected = getattr(np, name)(wide, **options).astype(dtype)
        # The error of a sum is relative to the sum of its terms' sizes.
        scale = getattr(np, name)(np.abs(wide), **options).max(initial=0) if name in ("sum", "mean") else 0
    ulps = 0 if name in ("min", "max") else 1 if dtype.itemsize == 2 else 16
    assert_matches(getattr(xp, name)(tensor, **options), expected, ulps, np.nan_to_num(scale))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(72))
def test_any_reduction_of_any_view(seed, each_kind):
    rng, name = np.random.default_rng(seed), [*METHODS, "count_nonzero"][seed % 12]
    shape = tuple(rng.choice([1, 2, 3, 5] if name == "prod" else [1, 3, 8, 19, 64], rng.integers(1, 4)))
    x = ordinary_values(DTYPES[rng.integers(len(DTYPES) - 1)], shape, rng)
    tensor = strided(x, rng, each_kind)
    if seed % 5 == 0:
        x, tensor = np.broadcast_to(x, (4, *shape)), xp.broadcast_to(tensor, (4, *shape))
    axes = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist())
    axis = None if rng.random() < 0.3 else axes[0] - x.ndim if name.startswith("arg") else axes
    check(name, x, tensor, axis=axis, keepdims=bool(seed % 7 % 2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["sum", "std", "argmax", "count_nonzero"])
def test_long_reductions_of_offset_data(name, each_kind):
    x = ordinary_values("f4", (1500, 1400), np.random.default_rng(0)) + 1000
    for axis in None, 0, 1:
        check(name, x, asarray(x, device=each_kind), axis=axis)


@pytest.mark.thorough
def test_a_variance_counts_each_split_once(cpu):
    """Five splits fill no whole number of vectors, so the last vector of their moments overlaps the first."""
    x = ordinary_values("f4", 5 * 2**17 + 8, np.random.default_rng(0))
    check("var", x, asarray(x, device=restricted(cpu, compute_units=8)))


@pytest.mark.thorough
def test_the_methods():
    x = ordinary_values("f4", (4, 8), np.random.default_rng(0))
    tensor = asarray(x)
    assert_matches(tensor.sum(1, True), x.sum(1, keepdims=True), 16, scale=1)
    assert_matches(tensor.std(axis=1, ddof=1), x.std(axis=1, ddof=1), 16)
    assert_matches(tensor.all(-1), x.all(-1))
    bright = np.full((4, 8), 255, np.uint8)
    assert_matches(asarray(bright).sum(), bright.sum())
    assert_matches(asarray(bright).mean(dtype=np.float32), np.float32(255))


@pytest.mark.thorough
@pytest.mark.kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_argmax_gives_the_first_in_c_order_and_a_nan_wins(each_kind):
    x = np.zeros((20, 12), np.float32).T
    x[3, 17] = x[4, 2] = 5
    assert int(asarray(x, device=each_kind).argmax()) == 3 * 20 + 17
    x[7, 1] = x[9, 0] = np.nan
    assert int(asarray(x, device=each_kind).argmax()) == 7 * 20 + 1


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_reductions_of_one_element_and_of_none(name):
    x = np.array([[1.5], [np.inf], [0]], np.float32)
    check(name, x, asarray(x), axis=1)
    check(name, x[:0], asarray(x[:0]), axis=1)
    check(name, x[0, 0, ...], asarray(x[0, 0, ...]))
    if "min" not in name and "max" not in name:
        check(name, x[:, :0], asarray(x[:, :0]), axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
@pytest.mark.parametrize("dtype", ["?", "i1", "f4"])
def test_running_sums_and_products(name, dtype):
    rng = np.random.default_rng(0)
    x = rng.choice([1, -1, 1, 1], (3, 700, 2)).astype(dtype)
    x[:, ::50] = 2
    for axis, include_initial in (1, False), (1, True), (-1, False):
        options = {"axis": axis, "include_initial": include_initial}
        for tensor in asarray(x), strided(x, rng):
            assert_matches(getattr(xp, name)(tensor, **options), getattr(np, name)(x, **options))


@pytest.mark.thorough
@pytest.mark.kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_true_positions_of_sparse_dense_and_empty_masks(each_kind):
    rng = np.random.default_rng(0)
    for size, share in (70_001, 0.002), (53, 0.9), (16, 0), (0, 1):
        mask = rng.random(size) < share
        assert_matches(true_positions(asarray(mask, device=each_kind)), np.flatnonzero(mask).astype(np.int32))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_nonzero(each_kind):
    rng = np.random.default_rng(0)
    for dtype, shape in ("?", (3, 1201, 1301)), ("f4", (37, 101)), ("u1", (0, 3)):
        x = ordinary_values(dtype, shape, rng)
        for found, expected in zip(xp.nonzero(strided(x, rng, each_kind)), np.nonzero(x), strict=True):
            assert_matches(found, expected)
    assert_matches(xp.nonzero(asarray(np.ones(99, bool), device=each_kind)[3:])[0], np.arange(96))


@pytest.mark.thorough
def test_a_running_product_overflows_only_where_a_prefix_does():
    x = np.array([[0, 1e30, 1e30, 1e30], [1e-30, 1e30, 1e30, 1e-30]], np.float32)
    assert_matches(xp.cumulative_prod(asarray(x), axis=1), np.cumprod(x, 1))


@pytest.mark.thorough
def test_any_byte_but_zero_is_true():
    """Pillow's one-bit images hold 255."""
    mask = np.array([0, 255, 1, 128, 2] * 5, np.uint8).view(bool)
    tensor = asarray(mask)
    assert (int(tensor.sum()), true_positions(tensor).size) == (20, 20)
    assert_matches(tensor.astype(np.float32), mask.astype(np.float32))
