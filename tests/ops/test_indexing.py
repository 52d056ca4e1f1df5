import numpy as np
import pytest

from clconv.ops.indexing import tables
from convolutions import error
from graphs import TINY, channels_last, normal, on_each_kind, run

thorough = pytest.mark.thorough


@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_padding_matches_numpy(each_kind):
    x, widths = channels_last(normal(2, 12, 3, 4)), [(0, 0), (0, 0), (1, 5), (2, 0)]
    modes = ["constant", "reflect", "edge", "wrap"]
    *padded, cropped = run(
        each_kind,
        lambda g, x: [
            *(g.pad(x, widths, m) for m in modes),
            g.pad(x, [*widths[:2], (-1, 1), (1, -2)], fill=7),
        ],
        x,
    )
    for mode, found in zip(modes, padded, strict=True):
        np.testing.assert_array_equal(found, np.pad(x, widths, mode))
    np.testing.assert_array_equal(
        cropped, np.pad(x[:, :, 1:, :2], [*widths[:2], (0, 1), (1, 0)], constant_values=7)
    )


@on_each_kind
@pytest.mark.parametrize(
    "arrange", [pytest.param(channels_last, marks=TINY), pytest.param(np.array, marks=thorough)]
)
def test_bilinear_resizing_and_its_gradient_match_torch(each_kind, arrange):
    torch = pytest.importorskip("torch")
    x, upstream = arrange(normal(2, 8, 3, 5)), arrange(normal(2, 8, 7, 4))
    taps = {a: tables.linear(np.linspace(0, x.shape[a] - 1, upstream.shape[a]), x.shape[a]) for a in (2, 3)}
    back = {axis: table.transposed(x.shape[axis]) for axis, table in taps.items()}
    y, gradient = run(each_kind, lambda g, x, dy: (g.resample(x, taps), g.resample(dy, back)), x, upstream)
    given = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    wanted = torch.nn.functional.interpolate(given, (7, 4), mode="bilinear", align_corners=True)
    wanted.backward(torch.tensor(upstream))
    assert error(y, wanted.detach().numpy()) < 1e-6
    assert error(gradient, given.grad.numpy()) < 1e-6


@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_gathering_gives_zero_out_of_range(each_kind):
    x, indices = normal(2, 5, 8), np.array([[4, -5], [5, -(2**40)]])
    [found] = run(each_kind, lambda g, x, i: g.gather(x, i, 1), x, indices)
    np.testing.assert_array_equal(found[:, 0], x[:, [4, 0]])
    np.testing.assert_array_equal(found[:, 1], 0)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "k", "largest"),
    [
        pytest.param((2, 70), 40, True, marks=TINY),
        pytest.param((2, 70), 6, True, marks=TINY),
        pytest.param((40, 64), 1, True, marks=thorough),
        pytest.param((3, 8401), 300, True, marks=thorough),
        pytest.param((2, 131, 3), 3, False, marks=thorough),
        pytest.param((2, 9), 9, True, marks=thorough),
    ],
)
def test_top_k_is_a_stable_sort(each_kind, shape, k, largest):
    x = np.round(8 * normal(*shape))
    x[0, 5] = np.nan
    values, places = run(each_kind, lambda g, x: g.top_k(x, k, 1, largest=largest), x)
    keys = np.nan_to_num(x, nan=np.inf)
    wanted = np.argsort(-keys if largest else keys, 1, kind="stable")[:, :k]
    np.testing.assert_array_equal(places, wanted, strict=True)
    np.testing.assert_array_equal(values, np.take_along_axis(x, wanted, 1))


@on_each_kind
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        pytest.param((2, 1, 5, 7), (3, 7, 18), "float32", marks=TINY),
        pytest.param((2, 33, 700), (2, 700, 40), "float16", marks=thorough),
        pytest.param((6,), (2, 6, 3), "int32", marks=thorough),
    ],
)
def test_stacked_products_match_numpy(each_kind, left, right, dtype):
    a, b = (3 * normal(*left)).astype(dtype), (3 * normal(*right)).astype(dtype)
    [found] = run(each_kind, lambda g, a, b: g.matmul(a, b), a, b)
    assert found.dtype == dtype
    assert error(found, a.astype(np.float64) @ b) < (1e-3 if dtype == "float16" else 1e-6)
