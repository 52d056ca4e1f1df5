"""The FFT against NumPy's in float64, element by element."""

import numpy as np
import pytest

from clconv.graph.ops.fourier import Fourier
from clconv.ops.fft.passes import fast_length, small_factors
from clconv.runtime.device import restricted
from graphs import normal, on_each_kind, run, steps
from hard_data import KINDS, draw

#: (parts of the input, is_inverse, is_one_sided)
FORMS = (2, False, False), (2, True, False), (1, False, False), (1, False, True), (2, True, True)


def network(op):
    def build(g, x, window=None):
        return g.add(op, {"input": x, "window": window}, op.result_shape(x.shape), x.dtype)

    return build


def check(device, op, x, window=None):
    """The error of each element is bounded by a share of its transform's root mean square, and of itself."""
    [y] = run(device, network(op), x, *[window] * (window is not None))
    z = np.moveaxis(x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0), op.axis, -1)
    z = z.astype(complex if x.shape[-1] == 2 else float) * (1 if window is None else window)
    functions = (np.fft.rfft, np.fft.irfft) if op.is_one_sided else (np.fft.fft, np.fft.ifft)
    expected = functions[op.is_inverse](z, op.length)
    found = np.moveaxis(y[..., 0] + (1j * y[..., 1] if y.shape[-1] == 2 else 0), op.axis, -1)
    assert (found.shape, y.dtype) == (expected.shape, x.dtype)
    scale = np.sqrt((abs(expected) ** 2).mean(-1, keepdims=True)) + abs(expected)
    # The peak of an offset signal leaves its rounding errors in the bins that share its butterflies.
    scale += abs(expected).max(-1, keepdims=True) / 16
    assert (abs(found - expected) <= 16 * np.finfo(x.dtype).eps * scale).all(), (op, x.shape, x.strides)


@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_small_transforms(each_kind, kind):
    # A simulator takes long over idle work-items.
    device = restricted(each_kind, kind="gpu", max_group=8) if kind == "gpu" else each_kind
    for length, parts, *form in (24, 1, False, True), (24, 2, True, True), (17, 2, True, False):
        check(device, Fourier(1, length, *form), normal(3, length, parts))


@on_each_kind
@pytest.mark.kernels
def test_every_butterfly_and_each_way_to_divide_a_transform(each_kind):
    # One point, each radix, mixed radices, the most that fit, two stages, and Bluestein's algorithm over one and two.
    for length in 1, 2, 8, 22, 26, 210, 400, 4096, 6006, 257, 2053:
        for parts, *form in FORMS:
            check(each_kind, Fourier(1, length, *form), normal(19 if length < 500 else 2, length, parts))


@on_each_kind
@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_lengths_axes_layouts_and_data(each_kind, dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        length = int(
            rng.choice([rng.integers(1, 70), fast_length(int(rng.integers(1, 600))), rng.integers(1, 5000)])
        )
        shape = [
            int(rng.choice([1, 2, 5, 16, 35][: 3 if length > 600 else 5])) for _ in range(rng.integers(3))
        ]
        axis, (parts, *form) = int(rng.integers(len(shape) + 1)), FORMS[rng.integers(len(FORMS))]
        has_window = not form[0] and rng.random() < 0.3
        shape.insert(
            axis, length if has_window or rng.random() < 0.5 else int(rng.integers(1, 2 * length + 1))
        )
        x = draw(rng, (*shape, parts), rng.choice(KINDS), dtype)
        if rng.random() < 0.3:
            order = rng.permutation(x.ndim)
            x = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        check(each_kind, Fourier(axis, length, *form), x, normal(length, dtype=dtype) if has_window else None)


@on_each_kind
@pytest.mark.slow
@pytest.mark.parametrize("length", [2**20, 3**12, 100_003])
def test_long_transforms(each_kind, length):
    check(each_kind, Fourier(0, length, False, False), normal(length, 2))


@on_each_kind
def test_transforms_of_a_batch_do_not_mix(each_kind):
    x = normal(5, 400, 1)
    x[1], x[2, 7] = 0, np.nan
    [y] = run(each_kind, network(Fourier(1, 400, False, True)), x)
    assert not y[1].any()
    assert np.isnan(y).any((1, 2)).tolist() == [False, False, True, False, False]
    assert not y[[0, 3, 4]][:, [0, 200], 1].any()  # a phase there is exactly 0 or pi


@on_each_kind
def test_one_kernel_serves_every_length_and_batch(each_kind):
    shapes = (1, 20, 1), (700, 512, 2), (3, 10_007, 1)
    found = [steps(each_kind, network(Fourier(1, s[1], False, s[2] == 1)), normal(*s)) for s in shapes]
    assert len({kernel for [step] in found for kernel in step.recipe.kernels}) == 1


def test_fast_length_is_the_next_product_of_2_3_and_5():
    fast = [
        n for n in range(1, 2100) if (primes := small_factors(n)) is not None and max(primes, default=2) <= 5
    ]
    assert [fast_length(n) for n in range(1, 2000)] == [
        min(m for m in fast if m >= n) for n in range(1, 2000)
    ]
