import numpy as np
import pytest
import scipy.special

from clconv.core.activation import NAMED
from clconv.graph import Graph
from clconv.ops.pointwise.functions import FUNCTIONS
from clconv.runtime.device import capabilities_of
from convolutions import error
from graphs import TINY, channels_last, compiled, normal, on_each_kind, run, steps
from hard_data import draw, is_simulator, kinds_on

thorough = pytest.mark.thorough
TINY_SHORT_ROWS = [*TINY, pytest.mark.repeats_stores]

UNARY = {
    "neg": np.negative, "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc,
    "round": np.rint, "not": np.logical_not, "isnan": np.isnan, "isinf": np.isinf,
}  # fmt: skip
BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "fmod": np.fmod, "mod": np.mod, "max": np.maximum,
    "min": np.minimum, "equal": np.equal, "not_equal": np.not_equal, "less": np.less, "greater": np.greater,
    "less_equal": np.less_equal, "greater_equal": np.greater_equal,
}  # fmt: skip
REAL_UNARY = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "sin": np.sin,
    "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh,
    "cosh": np.cosh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "erf": scipy.special.erf,
    "rsqrt": lambda x: 1 / np.sqrt(x), "softplus": lambda x: np.logaddexp(0, x),
    **{name: activation.apply for name, activation in NAMED.items()},
}  # fmt: skip
REAL_BINARY = {"div": np.divide, "pow": np.power, "prelu": lambda x, y: np.where(x < 0, x * y, x)}
WHOLE_UNARY = {"invert": np.invert}
WHOLE_BINARY = {
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "pow": lambda x, y: np.array(list(map(whole_power, x.tolist(), y.tolist())), "u8").astype(x.dtype),
    "div": lambda x, y: np.where(y == 0, 0, np.trunc(x / y)).astype(x.dtype),
    "shift_left": lambda x, y: np.where((y < 0) | (y >= 8 * x.itemsize), 0, x << y),
    "shift_right": lambda x, y: np.where((y < 0) | (y >= 8 * x.itemsize), 0, x >> y),
}  # fmt: skip


def whole_power(base, exponent):
    return pow(base, abs(exponent), 2**64) if exponent >= 0 or abs(base) == 1 else 0


def test_every_function_has_a_reference():
    tables = UNARY, BINARY, REAL_UNARY, REAL_BINARY, WHOLE_UNARY, WHOLE_BINARY
    assert FUNCTIONS.keys() == {name for table in tables for name in table}


@on_each_kind
@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "int32",
        *(pytest.param(t, marks=thorough) for t in ("float16", "float64", "int64", "uint8", "int8")),
    ],
)
def test_functions_match_numpy_on_the_device_and_when_folded(each_kind, dtype):
    is_real = dtype.startswith("float")
    numbers = [0, 1, -1, 2, -3, 7, -8, 9]
    if is_real:
        numbers += [0.5, -0.25, 2.5, -1.5, 0.9, np.inf, -np.inf, np.nan]
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.array(numbers).astype(dtype)] * 2))
    unary, binary = (
        UNARY | (REAL_UNARY if is_real else WHOLE_UNARY),
        BINARY | (REAL_BINARY if is_real else WHOLE_BINARY),
    )

    def network(g, x, y):
        x = x * 1  # what follows from one node shares a kernel
        return [g.apply(name, x) for name in unary] + [g.apply(name, x, y) for name in binary]

    wide = [values.astype(np.float64) if is_real else values for values in (x, y)]
    with np.errstate(all="ignore"):
        wanted = [f(wide[0]) for f in unary.values()] + [f(*wide) for f in binary.values()]
        wanted = [values if values.dtype == bool else values.astype(dtype) for values in wanted]
    g = Graph()
    folded = [value.array for value in network(g, g.constant(x), g.constant(y))]
    tolerance = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}.get(dtype, 0)
    for results in run(each_kind, network, x, y), folded:
        for name, found, expected in zip([*unary, *binary], results, wanted, strict=True):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, tolerance, tolerance / 10, err_msg=name)


@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_casts_and_choices_between_types(each_kind):
    x, types = (
        40 * abs(normal(3, 24)) * (normal(3, 24, seed=1) > 0),
        ["bool", "uint8", "int16", "int64", "float16"],
    )

    def network(g, x):
        x = x * 1
        choice = g.where(g.apply("greater", x, 20), g.cast(x, "int64"), -(2**40))
        return [*(g.cast(x, dtype) for dtype in types), g.cast(g.cast(x, "float16"), "float32"), choice]

    wanted = [
        *(x.astype(dtype) for dtype in types),
        x.astype("f2").astype("f4"),
        np.where(x > 20, x.astype("i8"), -(2**40)),
    ]
    for found, expected in zip(run(each_kind, network, x), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@on_each_kind
@pytest.mark.parametrize(
    "shape",
    [pytest.param((2, 12, 3, 5), marks=TINY), pytest.param((3, 24, 67, 91), marks=thorough)],
)
def test_operands_broadcast_and_lie_in_any_order(each_kind, shape):
    x, y, by_channel, by_row = (
        channels_last(normal(*shape)),
        normal(*shape, seed=1),
        normal(shape[1], 1, 1),
        normal(shape[2], 1),
    )
    program = compiled(each_kind, lambda g, x, y, c, r: (x * c + y) / r, x, y, by_channel, by_row)
    for data in kinds_on(each_kind):
        x[...], y[...] = draw(np.random.default_rng(0), (2, *shape), data)
        # Each step is rounded as NumPy rounds it: nothing is fused, and division is correct.
        [found] = program.run_on_host([x, y, by_channel, by_row])
        np.testing.assert_array_equal(found, (x * by_channel + y) / by_row, data)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        pytest.param((3, 5, 20), (0, 1), "float32", marks=TINY),
        pytest.param((3, 5, 21), (0, 2), "float32", marks=TINY),
        ((9000, 40), (0,), "float16"),
        pytest.param((3, 700_001), (1,), "float32", marks=thorough),
        pytest.param((5000, 2), (1,), "float32", marks=thorough),
        pytest.param((4, 3, 6, 5, 300), (1, 3), "float64", marks=thorough),
        pytest.param((70, 33), (0, 1), "int64", marks=thorough),
    ],
)
def test_reductions_match_numpy(each_kind, shape, axes, dtype):
    def network(g, x):
        return [g.reduce(kind, x, axes) for kind in ("sum", "max", "min")]

    program = compiled(each_kind, network, np.empty(shape, dtype))
    for data in kinds_on(each_kind):
        x = draw(np.random.default_rng(0), shape, data) / (64 if dtype == "float16" else 0.3)
        x = x.astype(dtype)
        total, largest, least = program.run_on_host([x])
        bound = {"float16": 1e-3, "float32": 1e-6}.get(dtype, 1e-14) * abs(x).sum(
            axes, np.float64, keepdims=True
        )
        assert (abs(total - x.sum(axes, np.float64, keepdims=True)) <= bound).all(), data
        np.testing.assert_array_equal(largest, x.max(axes, keepdims=True), strict=True)
        np.testing.assert_array_equal(least, x.min(axes, keepdims=True), strict=True)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((30_000, 3, 8), (0, 2)),
        *(pytest.param(*case, marks=thorough) for case in [((2**23 + 5,), (0,)), ((300_000, 32), (0,))]),
    ],
)
def test_a_long_mean_of_equal_numbers_does_not_drift(each_kind, shape, axes):
    """Their rounding errors all have one sign, so a plain float32 sum is off in the third digit."""
    [mean] = run(each_kind, lambda g, x: g.reduce("mean", x, axes), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(mean, 0.1, 3e-6)


def hard_for_moments(shape, dtype, device):
    rng = np.random.default_rng(0)
    yield from (draw(rng, shape, data, dtype) for data in kinds_on(device))
    if is_simulator(device):
        return
    yield (normal(*shape) + 3e6).astype(dtype)
    yield np.full(shape, 1e20, dtype)
    for place in 0, -1, None:
        x = normal(*shape, dtype=dtype) / 100
        x[tuple(n // 2 if place is None else place for n in shape)] = 1e4
        yield x


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        pytest.param((1100, 16), (0,), "float32", marks=TINY),
        pytest.param((5, 3, 37), (0, 2), "float32", marks=TINY),
        ((1, 300_001), (1,), "float32"),
        pytest.param((200_000, 20), (0,), "float32", marks=thorough),
        pytest.param((2, 5000, 4, 8), (1, 3), "float32", marks=thorough),
        pytest.param((7, 3, 50, 5, 19), (0, 2), "float32", marks=thorough),
        pytest.param((300, 2), (1,), "float32", marks=thorough),
        pytest.param((3, 100_003), (1,), "float64", marks=thorough),
    ],
)
def test_moments_hold_for_any_outlier_and_any_mean(each_kind, shape, axes, dtype):
    program = compiled(each_kind, lambda g, x: g.moments(x, axes), np.empty(shape, dtype))
    assert len(program.layers) == 1
    tolerance = {"float32": 4e-6, "float64": 1e-13}[dtype]
    for x in hard_for_moments(shape, dtype, each_kind):
        mean, variance = program.run_on_host([x])
        # Without the median, the reference's own sums would round a constant.
        middle = np.median(x, axes, keepdims=True).astype(np.longdouble)
        wanted = middle + (x - middle).mean(axes, keepdims=True), (x - middle).var(axes, keepdims=True)
        assert (abs(mean - wanted[0]) <= np.spacing(abs(mean)) + tolerance * np.sqrt(wanted[1])).all()
        np.testing.assert_allclose(variance, wanted[1].astype(np.float64), tolerance)
    np.testing.assert_array_equal(variance, program.run_on_host([x])[1])


@on_each_kind
@thorough
def test_extremes_find_nan_and_break_ties(each_kind):
    x = np.round(normal(6, 19))
    x[1, 18] = x[2, 0] = np.nan

    def network(g, x):
        return (
            g.reduce("max", x, 1, False),
            g.arg_reduce("max", x, 1, False),
            g.arg_reduce("min", x, 1, False, last=True),
        )

    for found, wanted in zip(
        run(each_kind, network, x), [x.max(1), x.argmax(1), 18 - x[:, ::-1].argmin(1)], strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "log", "is_one_launch"),
    [
        pytest.param((4, 37), False, True, marks=TINY_SHORT_ROWS),
        pytest.param((2, 9, 20), True, True, marks=TINY),
        pytest.param((1, 600_000), False, False, marks=thorough),
    ],
)
def test_softmax_takes_large_numbers(each_kind, shape, log, is_one_launch):
    x = 100 * normal(*shape)
    program = compiled(each_kind, lambda g, x: g.softmax(x, 1, log=log), x)
    assert (sum(layer.launches for layer in program.layers) == 1) == is_one_launch
    wanted = (scipy.special.log_softmax if log else scipy.special.softmax)(x.astype(np.float64), 1)
    assert error(program.run_on_host([x])[0], wanted) < 1e-6


@on_each_kind
def test_new_sizes_and_numbers_share_kernels(each_kind):
    def sources(*shape):
        x = channels_last(normal(*shape))
        found = steps(each_kind, lambda g, x: g.normalize(x, (2, 3), 1 / shape[3]) * normal(32, 1, 1), x)
        return {text for step in found for text in step.recipe.sources}

    assert sources(2, 32, 9, 11) == sources(3, 32, 14, 13)


@on_each_kind
@pytest.mark.slow
def test_more_than_two_billion_elements(each_kind):
    down, across = (np.arange(n).astype(np.uint8) for n in (2**16 + 3, 2**15))

    def network(g, down, across):
        table = down + across
        return table, g.reduce("sum", g.cast(table, np.int64))

    table, total = compiled(each_kind, network, down[:, None], across).run([down[:, None], across])
    np.testing.assert_array_equal(table[-2:].numpy(), down[-2:, None] + across)
    assert total.numpy() == table.size * 255 // 2


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        pytest.param(96, "float16", marks=TINY_SHORT_ROWS),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (2, "float32"),
                (197, "float32"),
                (1000, "float16"),
                (1280, "float32"),
                (70, "float64"),
            ]
        ),
    ],
)
def test_rows_that_stay_in_a_gpus_registers(gpu, length, dtype):
    """The last work-group and the last work-items of each row have nothing of their own to do."""
    shape, gains = (37, length), normal(length, dtype=dtype)
    if dtype == "float64" and not capabilities_of(gpu).has("float64"):
        pytest.skip("the device has no float64")

    def network(g, x):
        return g.softmax(g.normalize(x, (1,), 1e-5) * gains, 1)

    program = compiled(gpu, network, np.empty(shape, dtype))
    assert "OWN_TERMS" in steps(gpu, network, np.empty(shape, dtype))[0].recipe.sources[0]
    for kind in kinds_on(gpu):
        x = draw(np.random.default_rng(0), shape, kind, dtype)
        wide = x.astype(np.float64)
        spread = np.sqrt(wide.var(1, keepdims=True) + 1e-5)
        scores = (wide - wide.mean(1, keepdims=True)) / spread * gains
        # A score's error is the result's relative error. The mean is rounded to float32.
        of_mean = (
            np.finfo(np.result_type(dtype, "f4")).eps
            * abs(wide).max(1, keepdims=True)
            / spread
            * abs(gains).max()
        )
        share = 4 * (np.finfo(dtype).eps * (1 + abs(scores).max(1, keepdims=True)) + of_mean)
        wanted = scipy.special.softmax(scores, 1)
        assert (abs(program.run_on_host([x])[0] - wanted) <= share * wanted + np.finfo(dtype).tiny).all(), (
            kind
        )
