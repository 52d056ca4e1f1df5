"""The element-wise functions against NumPy's, on every pair of edge values and on ordinary ones."""

import inspect
import itertools

import numpy as np
import pytest

import clconv
from clconv import array_api as xp
from clconv.array_api import elementwise
from clconv.core.element_types import is_float
from tensors import DTYPES, assert_matches, edge_values, ordinary_values, strided

NAMES = sorted(n for n in xp.__all__ if getattr(getattr(xp, n), "__module__", "") == elementwise.__name__)
NAMES.remove("clip")
#: OpenCL allows its library up to 16 ulps. All other functions are exact.
LIBRARY = {
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp", "expm1", "hypot", "log", "log1p",
    "log2", "log10", "logaddexp", "pow", "sin", "sinh", "tan", "tanh",
}  # fmt: skip
#: The sign of a zero from these differs among NumPy's own types and versions.
ANY_ZERO = {"maximum", "minimum", "nextafter", "sign"}


def arity(name):
    return len(inspect.signature(getattr(xp, name)).parameters)


def operands_for(name, dtypes):
    rng = np.random.default_rng(0)
    grids = np.meshgrid(*map(edge_values, dtypes))
    # Always 1001 elements, which no vector's width divides.
    arrays = [np.append(x.ravel(), ordinary_values(x.dtype, 1001 - x.size, rng)) for x in grids]
    if name == "pow" and not any(map(is_float, dtypes)):
        arrays[1][arrays[1] < 0] = 5  # NumPy refuses these
    if name == "reciprocal" and not is_float(dtypes[0]):
        arrays[0][arrays[0] == 0] = 1  # NumPy converts an infinity
    return [x[:1000] if len(dtypes) == 1 else x for x in arrays]


def reference(name, arrays):
    """bfloat16 goes through float32, since ml_dtypes lacks some functions and has its own special cases."""
    if name == "round" and arrays[0].dtype == bool:
        return arrays[0]  # the standard keeps the type, where NumPy gives float16
    with np.errstate(all="ignore"):
        if arrays[0].dtype.kind != "V" or name == "nextafter":
            return getattr(np, name)(*arrays)
        result = getattr(np, name)(*(x.astype(np.float32) for x in arrays))
        return result.astype(arrays[0].dtype) if is_float(result.dtype) else result


def check(name, dtypes, device):
    arrays = operands_for(name, dtypes)
    tensors = [clconv.asarray(x, device=device) for x in arrays]
    try:
        expected = reference(name, arrays)
    except TypeError:
        with pytest.raises(TypeError, match=f"{name} does not take") as caught:
            getattr(xp, name)(*tensors)
        assert isinstance(caught.value, clconv.Error)
        return
    found = getattr(xp, name)(*tensors)
    ulps = 0 if name not in LIBRARY else 16 if expected.itemsize > 2 else 1
    assert_matches(found, expected, ulps, scale=name == "logaddexp")
    if is_float(expected.dtype) and name not in ANY_ZERO:
        are_zero = (expected == 0) & (found.numpy() == 0)
        np.testing.assert_array_equal(np.signbit(found.numpy()[are_zero]), np.signbit(expected[are_zero]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_function_in_every_type(name, dtype, device):
    check(name, [dtype] * arity(name), device)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["add", "less"])
def test_every_pair_of_types(name, device):
    for dtypes in itertools.combinations(DTYPES[:-1], 2):
        check(name, dtypes, device)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("floor_divide", "f4 f4"), ("floor_divide", "i1 i1"), ("remainder", "f8 f8"), ("logaddexp", "f4 f4"),
        ("nextafter", "f2 f2"), ("bitwise_right_shift", "i2 i2"), ("bitwise_invert", "?"), ("less_equal", "u8 i1"),
        ("pow", "u1 u1"), ("subtract", "? ?"), ("sqrt", "u1"), ("signbit", "f4"), ("logical_xor", "f4 f4"),
    ],
)  # fmt: skip
def test_functions_with_special_cases(name, types, device):
    check(name, list(map(np.dtype, types.split())), device)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(30))
def test_any_strides_and_broadcasts(seed, each_kind):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 8, 19, 32], rng.integers(0, 5)))
    shapes = [tuple(n if rng.random() < 0.8 else 1 for n in shape[rng.integers(0, 2) :]) for _ in range(3)]
    mask, x, y = (
        ordinary_values(t, s, rng)
        for t, s in zip(["?", "f4", rng.choice(["u1", "f2", "f8"])], shapes, strict=True)
    )
    assert_matches(xp.where(*(strided(a, rng, each_kind) for a in (mask, x, y))), np.where(mask, x, y))


@pytest.mark.thorough
def test_clip_takes_arrays_numbers_and_bounds_beyond_the_type():
    x = np.arange(0, 250, 10, dtype=np.uint8)
    tensor = clconv.asarray(x)
    for low, high in (20, 100), (100, 20), (-5, 100), (None, 300), (x[::-1], 200):
        assert_matches(xp.clip(tensor, low, high), np.clip(x, low, high))
    assert np.isnan(xp.clip(tensor, np.nan, 1.0).numpy()).all()
