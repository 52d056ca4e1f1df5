"""Scattering, sorting, partitions and prefix sums, against NumPy."""

import numpy as np
import pytest

from clconv.core.errors import ArgumentError
from clconv.graph import Graph
from graphs import TINY, normal, on_each_kind, run

thorough, slow = pytest.mark.thorough, pytest.mark.slow
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(data, rows, updates, reduction):
    result = data.copy()
    for row, update in zip(rows, updates, strict=True):
        if 0 <= row < len(data):
            result[row] = update if reduction == "none" else UFUNCS[reduction](result[row], update)
    return result


@on_each_kind
@pytest.mark.parametrize(
    ("reduction", "dtype", "size"),
    [
        pytest.param("none", np.float32, 45, marks=TINY), pytest.param("add", np.float32, 45, marks=[*TINY, thorough]),
        pytest.param("none", np.float32, 30011, marks=thorough), pytest.param("max", np.float16, 300, marks=slow),
        pytest.param("mul", np.int8, 300, marks=slow), pytest.param("min", np.int64, 300, marks=slow),
        pytest.param("add", np.bool_, 45, marks=slow),
    ],
)  # fmt: skip
def test_scatter_applies_updates_in_order_and_drops_those_outside(each_kind, reduction, dtype, size):
    data, updates = (normal(size // 3, 3) * 4).astype(dtype), (normal(size, 3) * 4).astype(dtype)
    rows = np.random.default_rng(0).integers(-2, len(data) + 2, size)
    rows[:3] = -(2**63), 2**63 - 1, 2**32
    if reduction == "max":
        updates[5::7] = np.nan
    (found,) = run(each_kind, lambda g, *arrays: g.scatter(*arrays, reduction), data, rows, updates)
    np.testing.assert_array_equal(found, scattered(data, rows, updates, reduction))


@on_each_kind
@pytest.mark.parametrize(
    ("dtype", "size"),
    [pytest.param(np.float16, 150, marks=[*TINY, thorough]), pytest.param(np.float32, 70_001, marks=slow)],
)
def test_scatter_sum_keeps_every_digit_however_often_a_row_repeats(each_kind, dtype, size):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(size) < 0.7, 4, rng.integers(-2, 13, size))
    rows[:2] = -(2**63), 2**63 - 1
    updates = rng.integers(-50, 200, (size, 3)).astype(dtype)
    (found,) = run(each_kind, lambda g, *arrays: g.scatter_sum(11, *arrays), rows, updates)
    expected = scattered(np.zeros((11, 3), np.float32), rows, updates.astype(np.float32), "add")
    np.testing.assert_array_equal(found, expected, strict=True)


@on_each_kind
@pytest.mark.parametrize("size", [pytest.param(150, marks=TINY), 1, 300_007])
def test_partition_lists_the_true_positions_first(each_kind, size):
    for share in 0, 0.3, 1:
        mask = np.random.default_rng(size).random(size) < share
        positions, count = run(each_kind, lambda g, mask: g.partition(mask), mask)
        np.testing.assert_array_equal(positions[:count], np.flatnonzero(mask))
        np.testing.assert_array_equal(np.sort(positions), np.arange(size))


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "dtype", "exclusive", "reverse"),
    [
        pytest.param((2, 300, 2), np.float32, False, False, marks=TINY), ((1, 200_003, 1), np.float32, False, False),
        pytest.param((3, 700, 2), np.int64, True, True, marks=thorough),
        pytest.param((3, 5, 7), np.float16, True, False, marks=slow),
    ],
)  # fmt: skip
def test_cumulative_sum(each_kind, shape, dtype, exclusive, reverse):
    x = (normal(*shape) * 3 + 10).astype(dtype)  # an offset shows the error of a long plain sum
    (found,) = run(each_kind, lambda g, x: g.cumulative_sum(x, 1, exclusive=exclusive, reverse=reverse), x)
    terms = x.astype(np.float64)[:, :: -1 if reverse else 1]
    expected = (terms.cumsum(1) - terms * exclusive)[:, :: -1 if reverse else 1]
    np.testing.assert_allclose(found, expected, rtol={np.float32: 2e-6, np.float16: 1e-3, np.int64: 0}[dtype])


@thorough
@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_rows_sort_lexicographically_and_stably(each_kind):
    x = np.random.default_rng(0).integers(-1, 2, (70, 3)).astype(np.float32)
    (found,) = run(each_kind, lambda g, x: g.sort_rows(x), x)
    np.testing.assert_array_equal(found, np.lexsort(x.T[::-1]))


def test_counts_past_32_bits_are_refused():
    g = Graph()
    with pytest.raises(ArgumentError, match="the limit is 1,073,741,824"):
        g.partition(g.input([2**31], bool))
