import zlib

import numpy as np
import pytest

import clconv
from clconv.core.element_types import dtype_named
from clconv.core.window import Window, windows_of
from clconv.graph.ops.training import MaxPool
from clconv.ops.pool.algorithms import ALGORITHMS
from clconv.ops.pool.max_gradient import tap_type
from clconv.ops.pool.problem import PoolProblem, pooled_size
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from convolutions import CANARY, ROUNDS, error, surrounded
from graphs import run
from hard_data import KINDS, draw

LAYOUTS = ("nhwc", "nchw", "nchw", "inside", "aligned inside", "reversed")
KERNELS = [(a.name, on) for a in ALGORITHMS for on in ("cpu", "gpu") if (a.name, on) != ("rows", "gpu")]
#: For each mean, relative to the mean of its window's magnitudes.
TOLERANCE = {"float16": 1e-3, "float32": 3e-6, "float64": 1e-14}


def torch_pool(kind, x, *arguments, rank=2):
    import torch

    function = getattr(torch.nn.functional, f"{kind}_pool{rank}d")
    return function(torch.tensor(np.array(x, np.float64)), *arguments).numpy()


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def check(device, name, kind, x, size, stride, padding, dilation=(1, 1), ceil_mode=False, counts_padding=True,
          layouts=("nchw", "nchw"), candidate=0):  # fmt: skip
    """Runs one candidate on poisoned output within canaries, and holds it and the reference to PyTorch."""
    options = (dilation, ceil_mode) if kind == "max" else (ceil_mode, counts_padding)
    expected = torch_pool(kind, x, size, stride, padding, *options, rank=len(size))
    windows = windows_of(size, stride, tuple((p, p) for p in padding), dilation)
    assert pooled_size(windows, x.shape[2:], ceil_mode) == expected.shape[2:]
    around_x, x_view = surrounded(x, layouts[0], device, np.nan)
    around_y, y_view = surrounded(np.full(expected.shape, 99, x.dtype), layouts[1], device, CANARY)
    operands = {"input": x_view(around_x), "output": y_view(around_y)}
    problem = PoolProblem(
        kind, operands["input"]._layout, operands["output"]._layout, windows, counts_padding
    )
    found = choices(problem, capabilities_of(device), name)
    choice = found[candidate % len(found)]
    Plan(choice.recipe(problem, capabilities_of(device)), device).run(operands)

    whole, what = around_y.numpy(), f"{choice} on {problem}"
    reference = problem.reference({"input": x}, np.indices(expected.shape).reshape(x.ndim, -1))
    np.testing.assert_allclose(reference.reshape(expected.shape), expected, rtol=1e-12, atol=1e-14)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y_view(whole)[~is_finite], expected[~is_finite], what)
    magnitudes = torch_pool(kind, abs(x), size, stride, padding, *options, rank=len(size))
    bound = TOLERANCE[x.dtype.name] * magnitudes[is_finite]
    bound = bound + np.finfo(x.dtype).smallest_subnormal if kind == "avg" else 0
    assert (abs(y_view(whole)[is_finite] - expected[is_finite]) <= bound).all(), what
    y_view(whole)[...] = CANARY
    assert (whole == x.dtype.type(CANARY)).all(), f"{what} wrote outside its output"


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
@pytest.mark.parametrize(("name", "on"), KERNELS)
def test_random_cases_match_pytorch(request, name, on, seed):
    device, rng = request.getfixturevalue(on), np.random.default_rng([zlib.crc32((name + on).encode()), seed])

    def pick(*values):
        return values[rng.integers(len(values))]

    def both(*values):
        return pick(*values), pick(*values)

    kind = ("max", "avg")[seed % 2]
    size = pick((2, 2), (3, 3), both(1, 2, 3, 5, 7), both(9, 16, 40))
    if name == "split":
        size = pick(size, both(8, 33, 70), both(1, 64))
    stride = pick(size, (2, 2), (1, 1), both(1, 2, 3))
    dilation = pick((1, 1), both(1, 2, 3)) if kind == "max" else (1, 1)
    padding = pick((0, 0), tuple(int(rng.integers(n // 2 + 1)) for n in size))
    least = [max((n - 1) * d + 1 - 2 * p, 1) for n, d, p in zip(size, dilation, padding, strict=True)]
    extra = pick((0, 0), both(0, 3, 8)) if name == "split" else both(1, 6, 19, 44)
    channels = pick(1, 3, 8, 21, 48, 259) if max(size) < 8 else pick(1, 3, 8, 20)
    dtype = pick("float32", "float16", "float64" if capabilities_of(device).has("float64") else "float32")
    x = draw(rng, (pick(1, 2, 3), channels, *np.add(least, extra)), pick(*KINDS), dtype)
    if channels > 1:
        x[0, 0].flat[rng.integers(x[0, 0].size, size=3)] = pick(np.nan, np.inf, -np.inf)
    first = "nchw" if name == "rows" or seed % 4 < 2 else pick(*LAYOUTS)
    layouts = first, pick(first, pick(*LAYOUTS))
    check(
        device, name, kind, x, size, stride, padding, dilation, *both(False, True), layouts, rng.integers(99)
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 4 * ROUNDS))]
)
@pytest.mark.parametrize(("name", "on"), KERNELS)
def test_random_volumes_match_pytorch(request, name, on, seed):
    device, rng = (
        request.getfixturevalue(on),
        np.random.default_rng([zlib.crc32((name + on).encode()), seed, 3]),
    )

    def pick(*values):
        return values[rng.integers(len(values))]

    def each(*values):
        return pick(*values), pick(*values), pick(*values)

    kind = pick("max", "avg")
    size = pick(each(1, 2, 3), each(2, 3, 6), each(5, 9, 20) if name == "split" else (2, 2, 2))
    stride, dilation = (
        pick(size, each(1, 2, 3)),
        pick((1, 1, 1), each(1, 2, 3)) if kind == "max" else (1, 1, 1),
    )
    padding = pick((0, 0, 0), tuple(int(rng.integers(n // 2 + 1)) for n in size))
    # A window that covers whole rows, or whole planes, takes another path in "split".
    extra = np.multiply(
        each(1, 4, 7), pick((0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)) if name == "split" else (1, 1, 5)
    )
    lengths = np.add(extra, [window.span for window in windows_of(size, dilation=dilation)])
    x = draw(rng, (pick(1, 2), pick(1, 3, 8, 21), *lengths), pick(*KINDS), pick("float32", "float16"))
    if x.shape[1] > 1:
        x[0, 0].flat[rng.integers(x[0, 0].size, size=3)] = pick(np.nan, np.inf, -np.inf)
    first = "nchw" if name == "rows" else pick(*LAYOUTS)
    layouts = first, pick(first, pick(*LAYOUTS))
    check(
        device,
        name,
        kind,
        x,
        size,
        stride,
        padding,
        dilation,
        *each(False, True)[:2],
        layouts,
        rng.integers(99),
    )


@pytest.mark.parametrize(
    ("kind", "shape", "arguments"),
    [
        ("max", (2, 5, 19), (3, 2, 1, 2, True)),
        ("avg", (5, 19), (4, 3, 2, True, False)),
        ("max", (2, 5, 7, 8, 19), ((2, 3, 4), (3, 1, 2), (1, 0, 2), (2, 3, 1), True)),
        ("avg", (5, 7, 8, 19), ((2, 3, 4), (3, 1, 2), (1, 0, 2), True, False)),
        pytest.param("avg", (2, 3, 40, 41, 42), ((40, 41, 42),), marks=pytest.mark.thorough),
    ],
)
def test_signals_and_volumes_match_pytorch(kind, shape, arguments):
    x, rank = normal(*shape) + 3, np.size(arguments[0])
    found = getattr(clconv, f"{kind}_pool{rank}d")(x, *arguments)
    np.testing.assert_allclose(found, torch_pool(kind, x, *arguments, rank=rank), rtol=3e-6 * (kind == "avg"))


@pytest.mark.thorough
@pytest.mark.parametrize("on", ["cpu", "gpu"])
def test_the_gradient_of_a_max_pool_of_volumes_matches_pytorch(request, on):
    import torch

    size, stride, padding, dilation = (2, 3, 4), (1, 2, 3), (1, 0, 2), (3, 2, 1)
    windows = windows_of(size, stride, [(p, p) for p in padding], dilation)
    x = torch.tensor(normal(2, 8, 5, 8, 9).round(), requires_grad=True)  # with ties
    y = torch.nn.functional.max_pool3d(x, size, stride, padding, dilation, ceil_mode=True)
    upstream = draw(np.random.default_rng(0), y.shape, "whole")
    y.backward(torch.tensor(upstream))

    def network(g, x, upstream):
        results = {"output": (y.shape, x.dtype), "taps": (y.shape, tap_type(windows))}
        pooled, taps = g.add_many(MaxPool(windows, False), {"input": x}, results)
        return pooled, g.add(MaxPool(windows, True), {"gradient": upstream, "taps": taps}, x.shape, x.dtype)

    found = run(request.getfixturevalue(on), network, x.detach().numpy(), upstream)
    for result, expected in zip(found, (y.detach(), x.grad), strict=True):
        np.testing.assert_array_equal(result, expected.numpy())


def test_each_rank_names_its_shapes():
    with pytest.raises(ValueError, match=r"\(N, C, L\) or \(C, L\), not \(1, 2, 3, 4\)"):
        clconv.avg_pool1d(normal(1, 2, 3, 4), 2)
    with pytest.raises(ValueError, match="kernel_size must be one integer or three"):
        clconv.max_pool3d(normal(1, 2, 3, 4), (2, 2))
    with pytest.raises(ValueError, match=r"spans \(3, 3, 3\).*\(2, 3, 4\)"):
        clconv.max_pool3d(normal(1, 2, 3, 4), 3)


@pytest.mark.oclgrind
@pytest.mark.thorough
@pytest.mark.parametrize(("name", "on"), [("direct", "gpu"), ("rows", "cpu"), ("split", "gpu")])
def test_tiny_volumes(request, name, on):
    x = normal(1, 2, 3, 4, 11)
    check(
        request.getfixturevalue(on),
        name,
        "avg",
        x,
        (3, 2, 3),
        (2, 1, 2),
        (1, 1, 1),
        (1, 1, 1),
        ceil_mode=True,
    )


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("name", "on", "layout", "kind"),
    [("direct", "gpu", "nhwc", "max"), ("direct", "cpu", "nhwc", "avg"), ("rows", "cpu", "nchw", "avg")],
)
def test_tiny_windows(request, name, on, layout, kind):
    device = request.getfixturevalue(on)
    check(
        device, name, kind, normal(1, 6, 5, 11), (3, 3), (2, 2), (1, 1), ceil_mode=True, layouts=(layout,) * 2
    )


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_a_packed_maximum_keeps_nan_and_ignores_padding(gpu, dtype):
    """NVIDIA's GPUs compare aligned 16-bit channels in pairs, without converting them."""
    x = channels_last((normal(2, 16, 7, 9) - 3).astype(dtype_named(dtype)))
    x[0, 3, 2, 2], x[1, 4, 0, 0], x[1, 5] = np.nan, np.inf, -np.inf
    found = clconv.max_pool2d(x, 3, 1, 1, algorithm="direct", device=gpu)
    np.testing.assert_array_equal(found.astype(np.float64), torch_pool("max", x, 3, 1, 1))


@pytest.mark.oclgrind
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_tiny_shared_windows(gpu, layout):
    x = normal(1, 2, 24, 24)
    problem = PoolProblem("avg", *(clconv.asarray(a, device=gpu)._layout for a in (x, x[..., :1, :1])),
                          windows_of((24, 24), (24, 24)))  # fmt: skip
    assert any(
        c.parameters.parts > 1 < c.parameters.splits for c in choices(problem, capabilities_of(gpu), "split")
    )
    for candidate in range(0, 9, 2):
        check(gpu, "split", "avg", x, (24, 24), (24, 24), (0, 0), layouts=(layout,) * 2, candidate=candidate)


@pytest.mark.kernels
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("on", ["cpu", "gpu"])
def test_a_global_average_of_a_large_image_is_accurate(request, on, arrange):
    # A plain float32 sum of these is off in the third digit.
    x = arrange(np.full((1, 3, 1201, 1003), 0.1, np.float32))
    x[0, 1] += normal(1201, 1003)
    result = clconv.avg_pool2d(x, x.shape[2:], device=request.getfixturevalue(on))
    np.testing.assert_allclose(result, x.mean((2, 3), np.float64, keepdims=True), rtol=3e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("on", ["cpu", "gpu"])
def test_a_mean_of_whole_numbers_is_correctly_rounded(request, on):
    x = channels_last(draw(np.random.default_rng(0), (2, 16, 9, 60), "whole") + 20)
    found = clconv.avg_pool2d(x, (1, 41), 1, device=request.getfixturevalue(on))
    np.testing.assert_array_equal(found, torch_pool("avg", x, (1, 41), 1).astype(np.float32))


def test_a_float16_sum_does_not_overflow():
    assert (clconv.avg_pool2d(np.full((2, 8, 7, 7), 60000, np.float16), 7) == 60000).all()


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_host_arrays_and_tensors_agree_with_pytorch(kind):
    pool, x = getattr(clconv, f"{kind}_pool2d"), normal(2, 5, 9, 12)
    expected = torch_pool(kind, x, 3, 2, 1)
    result = pool(clconv.asarray(x), 3, 2, 1)
    assert isinstance(result, clconv.Tensor)
    assert error(result.numpy(), expected) < 1e-6
    assert error(pool(x[0].astype(">f4"), (3, 3), [2], 1), expected[0]) < 1e-6
    out = np.zeros((2, 9, 5, 6), np.float32)
    pool(x, 3, 2, 1, out=out[:, 2:7])
    assert error(out[:, 2:7], expected) < 1e-6
    assert not out[:, :2].any()
    assert not out[:, 7:].any()


def test_integers_are_computed_as_float32_and_the_stride_is_the_window():
    x = np.arange(24, dtype=np.uint8).reshape(1, 4, 6)
    result = clconv.avg_pool2d(x, 2)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, torch_pool("avg", x, 2))


def test_uneven_padding():
    x = normal(1, 4, 6, 8) - 10
    padded = np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=-np.inf)
    np.testing.assert_array_equal(clconv.max_pool2d(x, 3, 2, "same"), torch_pool("max", padded, 3, 2))
    result = clconv.avg_pool2d(x, 3, 2, ((0, 1), (0, 1)))
    assert error(result, torch_pool("avg", np.nan_to_num(padded, neginf=0), 3, 2)) < 1e-6


def test_output_sizes_are_pytorchs():
    for length, size, stride, padding, ceil_mode in np.ndindex(8, 5, 4, 3, 2):
        windows = Window(size + 1, stride + 1, padding=(padding, padding)), Window()
        arguments = (size + 1, 1), (stride + 1, 1), (padding, 0), 1, bool(ceil_mode)
        try:
            expected = torch_pool("max", np.zeros((1, length + 1, 1)), *arguments).shape[1:]
        except RuntimeError:
            with pytest.raises(clconv.Error):
                pooled_size(windows, (length + 1, 1), ceil_mode)
        else:
            assert pooled_size(windows, (length + 1, 1), ceil_mode) == expected


def test_an_empty_batch_gives_an_empty_result():
    assert clconv.max_pool2d(np.zeros((0, 3, 8, 6), np.float16), 2).shape == (0, 3, 4, 3)
    assert clconv.avg_pool2d(clconv.asarray(np.zeros((0, 3, 8, 6))), 2).shape == (0, 3, 4, 3)


@pytest.mark.parametrize(
    ("shape", "arguments", "kind", "message"),
    [
        ((4, 4), {}, ValueError, r"\(4, 4\)"),
        ((1, 0, 4), {}, ValueError, "no pixels"),
        ((1, 4, 4), {"kernel_size": 5}, ValueError, r"spans \(5, 5\).*\(4, 4\)"),
        ((1, 4, 4), {"kernel_size": 2.0}, TypeError, "kernel_size must be an integer"),
        ((1, 4, 4), {"stride": 0}, ValueError, "stride must be at least 1, not 0"),
        ((1, 4, 4), {"stride": 2**40}, ValueError, "may exceed"),
        ((1, 4, 4), {"padding": 2}, ValueError, "at most half the window"),
        ((1, 4, 4), {"ceil_mode": "no"}, TypeError, "ceil_mode"),
        ((1, 4, 4), {"algorithm": "winograd"}, ValueError, "direct, rows, split"),
        ((1, 4, 4), {"out": np.zeros((1, 4, 4), np.float32)}, ValueError, r"\(1, 2, 2\)"),
    ],
)
def test_bad_arguments_are_named(shape, arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        clconv.max_pool2d(np.zeros(shape, np.float32), **{"kernel_size": 2, **arguments})
    assert isinstance(caught.value, clconv.Error)


def test_out_must_not_overlap_the_input():
    x = normal(1, 4, 4)
    with pytest.raises(ValueError, match="overlaps the input"):
        clconv.max_pool2d(x, 2, out=x[:, :2, :2])


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_more_than_two_billion_elements(arrange):
    x = np.zeros((33, 16, 2048, 2048) if arrange[1] == 1 else (33, 2048, 2048, 16), np.float16).transpose(
        arrange
    )
    x[-1, -1, -1, -1] = 4096
    result = clconv.max_pool2d(x, 4)
    assert result[-1, -1, -1, -1] == 4096
    assert np.count_nonzero(result.view(np.uint16)) == 1
    assert clconv.avg_pool2d(x, 2048)[-1, -1] == 2**-10
