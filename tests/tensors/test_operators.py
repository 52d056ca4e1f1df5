"""Operators, assignment and conversions to Python's numbers, and what worked before tensors had any of them."""

import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

import clconv
from clconv import array_api as xp
from clconv import asarray
from clconv.core.element_types import dtype_named
from clconv.runtime.device import caches_of, compiler_of, restricted
from tensors import assert_matches, ordinary_values, strided

X = np.arange(1, 58, dtype=np.float32).reshape(3, 19)
ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]


def test_a_search_for_peaks_stays_on_the_device():
    a, b = asarray(X), asarray(np.where(X % 5 == 0, X, 0))
    assert_matches(a == b, X % 5 == 0)
    assert_matches(2 - a, 2 - X)
    assert (float(a.max()), a[1, 2].item(), f"{a.max():.1f}") == (57, 22, "57.0")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
def test_every_operator_in_every_form(name):
    x, y = X.astype(np.int16) % 7 + 1, X.astype(np.int16)[0] % 3 + 1
    plain = getattr(operator, f"__{name}__")
    for left, right in (x, y), (x, 3), (3, x), (x, y.tolist()):
        tensors = (asarray(z) if isinstance(z, np.ndarray) else z for z in (left, right))
        assert_matches(plain(*tensors), plain(left, right))
    if name in ARITHMETIC:
        x = x.astype(plain(x, y).dtype)
        tensor, in_place = asarray(x), getattr(operator, f"__i{name}__")
        assert in_place(tensor, asarray(y)) is tensor
        assert_matches(tensor, in_place(x, y))


@pytest.mark.thorough
def test_unary_operators():
    x = X.astype(np.int8) - 20
    for function in operator.neg, operator.pos, abs, operator.invert:
        assert_matches(function(asarray(x)), function(x))


@pytest.mark.thorough
def test_python_numbers_are_weak():
    small, half = X.astype(np.uint8), X.astype(np.float16)
    assert_matches(asarray(small) * 9, small * 9)
    assert_matches(asarray(small) * 0.1, small * 0.1)
    assert_matches(asarray(half) * 0.1, half * 0.1)
    assert_matches(xp.multiply(asarray(half), np.float32(0.1)), half * np.float32(0.1))
    assert_matches(asarray(small) < 300, small < 300)
    assert_matches(asarray(small) < -1, small < -1)
    bfloat16 = dtype_named("bfloat16")
    assert [xp.result_type(bfloat16, other) for other in (0.5, xp.int8, xp.int16, xp.float16)] == [
        bfloat16, bfloat16, xp.float32, xp.float32,
    ]  # fmt: skip


@pytest.mark.thorough
@pytest.mark.parametrize("exponent", [2, 0.5, -1])
def test_simple_powers_are_correctly_rounded(exponent):
    assert_matches(asarray(X / 7) ** exponent, (X / 7) ** exponent)


def test_new_numbers_and_sizes_compile_nothing(device, monkeypatch):
    tensor = asarray(np.ones((16, 32), np.float32))
    2 - tensor
    monkeypatch.setattr(compiler_of(device), "_load_or_build", None)
    plans = list(caches_of(device).plans)
    for number in 3, -7, 2**40:
        assert_matches(number - tensor, number - tensor.numpy())
    assert list(caches_of(device).plans) == plans
    for shape in (800,), (5, 64, 3), (640, 480):
        assert_matches(0.25 - asarray(np.ones(shape, np.float32)), np.full(shape, -0.75, np.float32))


@pytest.mark.kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_an_update_in_place_visits_each_element_once(each_kind):
    x = X.copy()
    tensor = asarray(x, device=each_kind)
    for a in x, tensor:
        a[:, 1:] += a[:, :-1]
        a[1:, 2:] += a[:1, 2:]
    assert_matches(tensor, x)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(12))
def test_overlapping_operands_are_read_first(seed, each_kind):
    rng = np.random.default_rng(seed)
    side = rng.choice([5, 16, 150])
    x = ordinary_values(rng.choice(["f4", "i2"]), (2 * side, 2 * side), rng)
    tensor = strided(x, rng, each_kind)
    spans = [slice(side), slice(side, None), slice(1, side + 1), slice(None, None, 2), slice(None, None, -2)]
    first, second = (tuple(rng.choice(spans, 2)) for _ in range(2))
    for a in x, tensor:
        a[first] += a[second].T if seed % 3 == 0 else a[second]
        a[second] = a[first]
        a -= a[0]
        a += a
    assert_matches(tensor, x)


@pytest.mark.thorough
def test_assignment_to_slices():
    x = X.astype(np.int32)
    tensor = asarray(x)
    for a, put in (x, np.asarray), (tensor, asarray):
        a[1:-1] = 2.7
        a[0] = put(X[2] / 4)
        a[2] = np.arange(19)[None]
        a[2, 3] = np.int8(-4)
        a[:0] = 9
        a[:, ::-1] = a
    assert_matches(tensor, x)


@pytest.mark.thorough
def test_masks_select_and_assign():
    x = X.copy()
    tensor = asarray(x)
    assert_matches(tensor[tensor > 40], x[x > 40])
    assert_matches(tensor[tensor > 99], x[x > 99])
    for a in x, tensor:
        a[a > 50] = 0
        a[X < 9] += 100
        a[np.array([False, True, False])] = a[0]
    assert_matches(tensor, x)


@pytest.mark.slow
def test_arrays_of_integers_select():
    x = ordinary_values("f4", (5, 6, 7), np.random.default_rng(0))
    rows, columns, tensor = np.array([[4], [-1], [0]]), np.array([5, -6], np.int8), asarray(x)
    assert_matches(tensor[asarray(rows), asarray(columns)], x[rows, columns])
    assert_matches(tensor[2, columns], x[2, columns])
    assert_matches(tensor[xp.nonzero(tensor > 1)], x[x > 1])
    assert_matches(tensor[tensor[:, 0, 0].argmax(), 1:], x[x[:, 0, 0].argmax(), 1:])
    assert_matches(tensor[tensor[..., 0] > 0], x[x[..., 0] > 0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_one_array_among_slices_and_integers(seed):
    rng = np.random.default_rng(seed)
    x = ordinary_values("f4", (4, 4, 4, 4), rng)
    mask = rng.random((4,) * rng.integers(1, 3)) < 0.5
    parts = [[slice(1, None), slice(None, None, -1), 2, None][i] for i in rng.integers(0, 4, 2)] + [...] * (
        seed % 2
    )
    at = rng.integers(len(parts) + 1)
    tensor = asarray(x)
    for array in np.array([[3, -4], [1, 1]]), mask:
        index = (*parts[:at], array, *parts[at:])
        assert_matches(tensor[index], x[index])
    values = ordinary_values("f4", x[index].shape, rng)
    for value in 7, values, values[..., :1]:
        tensor[index] = x[index] = value
        assert_matches(tensor, x)


@pytest.mark.slow
def test_an_index_out_of_range_is_refused():
    with pytest.raises(IndexError, match="index -20 is out of bounds for an axis of length 19"):
        asarray(X)[:, np.array([0, -20])]


@pytest.mark.slow
def test_a_float64_result_is_rounded_once_into_float16():
    half, wide = np.ones(16, np.float16), np.full(16, 2**-11 + 2**-40)
    tensor = asarray(half)
    tensor += asarray(wide)
    assert_matches(tensor, np.full(16, 1 + 2**-10, np.float16))


def test_numpy_still_works_on_a_host_copy():
    tensor, total = asarray(X), X.copy()
    total += tensor
    pairs = [
        (np.sqrt(tensor), np.sqrt(X)), (tensor - X, X - X), (X - tensor, X - X), (tensor == X, X == X),
        (tensor * np.float64(2), X * np.float64(2)), (np.float32(2) * tensor, 2 * X),
        (total, 2 * X),
        (np.std(tensor, 0, ddof=1), X.std(0, ddof=1)), (np.max(tensor, initial=99), np.float32(99)),
        (xp.subtract(2, X), 2 - X),
    ]  # fmt: skip
    for name in "sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all":
        pairs.append((getattr(np, name)(tensor[0, :9]), getattr(np, name)(X[0, :9])))
    for found, expected in pairs:
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected, strict=True)
    assert_matches(tensor, X)


@pytest.mark.parametrize("value", [X, X[0], np.sqrt(2), np.ma.masked_less(X, 0)])
def test_an_update_by_numpys_values_gives_numpys_array(value):
    tensor = rebound = asarray(X)
    with pytest.warns(UserWarning, match="NumPy makes a new array") as caught:
        rebound -= value
    assert [warning.filename for warning in caught] == [__file__]
    assert isinstance(rebound, np.ndarray)
    np.testing.assert_array_equal(rebound, X - value, strict=True)
    assert_matches(tensor, X)


@pytest.mark.thorough
def test_xarray_takes_a_host_copy():
    xr = pytest.importorskip("xarray")
    tensor = asarray(X)
    labelled = xr.DataArray(tensor, dims=("y", "x"))
    for made in labelled, xr.Dataset({"a": (("y", "x"), tensor)}).a, xr.apply_ufunc(asarray, labelled):
        assert type(made.data) is np.ndarray
    np.testing.assert_array_equal(labelled.rolling(x=2).sum()[:, 1:], X[:, 1:] + X[:, :-1])
    assert tensor.__array_namespace__() is xp


def test_a_tensor_keeps_its_identity(device):
    a, twin, other = asarray(X), asarray(X), asarray(X.T)
    assert len({a, twin, a}) == 2
    assert {a: 1, twin: 2}[twin] == 2
    assert [a == None, a != None, a == "a", a == [None], a in (None, a)] == [False, True, False, False, True]  # noqa: E711
    tensors = [twin, other, asarray(X, device=restricted(device)), a]
    with pytest.warns(UserWarning, match="compares the tensors' identities") as caught:
        assert tensors.index(a) == 3
    assert [warning.filename for warning in caught] == [__file__] * 3
    assert_matches(pickle.loads(pickle.dumps(a == twin)), X == X)


@pytest.mark.thorough
def test_conversions_to_python():
    tensor = asarray(X)
    assert (bool(tensor[:1, 0]), bool(tensor[0, 0] > 1), int(tensor[0, 2] / 2)) == (True, False, 1)
    assert (22 in tensor, 0 in tensor, "abc"[asarray(1)]) == (True, False, "b")
    assert asarray(np.array([2**63], np.uint64)).item() == 2**63
    assert tensor.__array_namespace__() is xp
    assert (round(tensor[0, 2] / 2), *map(int, divmod(tensor[0, 6], 2))) == (2, 3, 1)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tensor == 0)
    with pytest.warns(UserWarning, match="ambiguous"):
        assert (bool(tensor), bool(tensor[:0])) == (True, False)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda t: t + t.T, ValueError, r"shapes \(3, 19\) and \(19, 3\) cannot be broadcast"),
        (lambda t: operator.iadd(t[0], t), ValueError, "cannot be broadcast to the target's"),
        (lambda t: operator.iadd(t, 0.5), TypeError, "float64, which cannot be cast to uint8"),
        (lambda t: t + 256, OverflowError, "256 is out of bounds for uint8"),
        (lambda t: t.__setitem__(0, -1), OverflowError, "-1 is out of bounds"),
        (lambda t: t.__setitem__((0, slice(2)), [300, 1]), OverflowError, "300 out of bounds"),
        (lambda t: t.__setitem__(0, t[:, 0]), ValueError, "cannot be broadcast"),
        (lambda t: t.__setitem__(0, "one"), TypeError, "real numbers"),
        (lambda t: t.__setitem__(t[0], 1), IndexError, "use slices or a mask"),
        (lambda t: xp.broadcast_to(t, (2, 3, 19)).__setitem__(..., 1), ValueError, "repeats its elements"),
        (lambda t: t**-1, ValueError, "negative integer"),
        (lambda t: t & 1.0, TypeError, "does not take uint8 and a Python float"),
        (lambda t: t[np.ones(4, bool)], IndexError, r"mask of shape \(4,\)"),
        (lambda t: t[t[0], t[0], ...], IndexError, "several arrays"),
        (lambda t: t + asarray(X, device=restricted(t.device)), ValueError, "move it with"),
        (float, TypeError, "without axes"),
        (lambda t: t.item(), ValueError, "one element"),
        (lambda t: t.sum(2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda t: t.sum(0, np.int32), TypeError, "keepdims"),
        (lambda t: t.sum(where=True), TypeError, "takes no where"),
        (lambda t: t[:0].max(), ValueError, "empty axis"),
        (lambda t: xp.add(1, 2), TypeError, "needs an array"),
        (lambda t: xp.concat([t, t.T]), ValueError, "may differ only along axis 0"),
        (lambda t: xp.zeros((2, -1)), ValueError, "non-negative"),
        (lambda t: xp.zeros((2**20, 2**20)), MemoryError, "largest buffer"),
        (lambda t: xp.asarray(X, copy=False), ValueError, "must copy"),
        (lambda t: t.__array_namespace__(api_version="1999.12"), ValueError, "up to 2024.12"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake(asarray(X.astype(np.uint8)))
    assert isinstance(caught.value, clconv.Error)


@pytest.mark.thorough
def test_new_kernels_pass_the_check_of_an_untested_device(device, monkeypatch):
    """Its reference must follow an update in place, positions, and a formula that reads nothing."""
    monkeypatch.setenv("CLCONV_CHECK", "1")
    tensor = asarray(X, device=restricted(device))
    tensor += tensor
    assert_matches(xp.tril(tensor), np.tril(2 * X))
    assert_matches(tensor[:0].sum(0), X[:0].sum(0))


def test_a_device_without_float64_names_the_way_out(device):
    tensor = asarray(X.astype(np.uint8), device=restricted(device, hide=("float64",)))
    with pytest.raises(NotImplementedError, match=r"no float64.*astype\(np.float32\)"):
        tensor / 2


@pytest.mark.thorough
def test_arithmetic_is_loaded_on_first_use():
    code = "import sys, clconv; clconv.Tensor; assert 'clconv.array_api' not in sys.modules; clconv.array_api.sqrt"
    subprocess.run([sys.executable, "-c", code], check=True)
