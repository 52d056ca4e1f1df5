"""`clconv.signal` against SciPy's and scikit-image's functions of the same names."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
from skimage import restoration

import clconv
from clconv import signal
from clconv.core.layout import Layout
from clconv.ops.filter.fft import tilings
from clconv.ops.filter.fft.launches import Epilogue, Step
from clconv.ops.filter.fft.problem import SpectralProblem
from clconv.planning.checking import failure_of
from clconv.planning.ranking import ranked
from clconv.runtime.device import restricted
from convolutions import ROUNDS
from filter_references import random_array

MODES = "full", "same", "valid"
#: A GPU compiles for each length of transform, which is too slow for CI.
on_each_kind = pytest.mark.parametrize("kind", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
IMAGE, KERNEL = random_array((37, 50), "float32"), random_array((6, 9), "float32", 1)


def draw(shape, dtype, seed=0):
    if np.dtype(dtype).kind == "c":
        return (random_array(shape, "float64", seed) + 1j * random_array(shape, "float64", seed + 7)).astype(
            dtype
        )
    return random_array(shape, dtype, seed)


def assert_close(found, expected, tolerance=None):
    found = np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:
        tolerance = tolerance or 40 * np.finfo(found.dtype).eps
        np.testing.assert_allclose(
            found, expected, 0, tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        )


def agrees(name, first, second, *arguments, device=None, **options):
    found = getattr(signal, name)(first, second, *arguments, **options, device=device)
    assert_close(
        found, getattr(scipy.signal, name)(np.asarray(first), np.asarray(second), *arguments, **options)
    )
    return found


@pytest.mark.kernels
@on_each_kind
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [((9000,), (700,)), ((70, 300), (21, 40)), ((20, 33, 50), (7, 4, 9)), ((3, 4), (10, 31))],
)
def test_fftconvolve(shape, window, dtype, each_kind):
    for mode in MODES:
        agrees("fftconvolve", draw(shape, dtype), draw(window, dtype, 1), mode, device=each_kind)


@pytest.mark.thorough
def test_a_gpu_transforms_volumes_and_signals(gpu):
    """These two share their kernels, apart from the volume's middle axis."""
    agrees("fftconvolve", draw((11, 12, 25), "float32"), draw((4, 3, 6), "float32", 1), device=gpu)
    agrees("fftconvolve", draw((400,), "complex64"), draw((90,), "complex64", 1), "same", device=gpu)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "window", "axes"),
    [((5, 60), (5, 9), 1), ((60, 20), (9, 1), None), ((60, 3), (9, 3), [0]), ((1, 40), (4, 7), -1),
     ((2, 20, 3, 17), (1, 5, 3, 4), (3, 1)), ((1, 9), (8, 1), None), ((4, 5), (4, 1), 1)],
)  # fmt: skip
def test_other_axes_broadcast(shape, window, axes, each_kind):
    for mode in MODES:
        agrees("oaconvolve", draw(shape, "float32"), draw(window, "float32", 1), mode, axes, device=each_kind)


def test_a_kernel_that_is_longer_than_any_transform(cpu):
    agrees("fftconvolve", draw((3, 9000), "float32"), draw((2, 8500), "float32", 1), device=cpu)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_length_has_passes_that_the_kernels_take(kind):
    for length in (*tilings._SHORT_DEPTHS, *tilings._LENGTHS):
        radices = tilings.radices_of(length, kind)
        assert np.prod(radices) == length
        assert len(radices) <= {"cpu": 8, "gpu": 4}[kind]


def test_any_strides_and_tensors():
    agrees("fftconvolve", IMAGE.T[::-2], KERNEL[:, ::-1], "same")
    agrees("fftconvolve", IMAGE.astype(">f4"), KERNEL.astype(np.complex64).T)
    for name, kernel in ("fftconvolve", clconv.asarray(KERNEL)[::-1]), ("fftconvolve", KERNEL):
        assert isinstance(agrees(name, clconv.asarray(IMAGE)[1:, ::2], kernel), clconv.Tensor)
    assert isinstance(agrees("fftconvolve", KERNEL, clconv.asarray(IMAGE)), np.ndarray)


def test_a_nan_stays_in_its_own_item_of_a_batch():
    rows = IMAGE.T[:5].copy()
    rows[2, 7] = np.nan
    found = signal.fftconvolve(rows, KERNEL[:1], axes=1)
    assert np.isnan(found[2, 7:16]).all()
    assert np.isfinite(found[[0, 1, 3, 4]]).all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_convolve_and_correlate(name, method):
    sizes = [
        ((40,), (6,)),
        ((5,), (12,)),
        ((9, 12), (4, 5)),
        ((4, 3), (10, 8)),
        ((5, 6, 7), (2, 1, 4)),
        ((1, 6), (4, 7)),
    ]
    for (shape, window), mode, dtype in itertools.product(sizes, MODES, ("float32", "complex64")):
        first, second = draw(shape, dtype), draw(window, dtype, 1)
        assert_close(
            getattr(signal, name)(first, second, mode, method),
            getattr(scipy.signal, name)(first, second, mode, "fft"),
        )
    for first, second in (IMAGE, KERNEL), (KERNEL, IMAGE):
        assert isinstance(
            agrees(name, clconv.asarray(first), clconv.asarray(second), "same", method), clconv.Tensor
        )


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_images_and_their_boundaries(name):
    sizes = [((9, 12), (4, 5)), ((3, 4), (8, 11)), ((6, 7), (1, 1))]
    for (shape, window), mode, dtype in itertools.product(sizes, MODES, ("float32", "complex64")):
        for boundary, fill in (
            ("fill", 0),
            ("fill", 2 + 1j * (dtype == "complex64") if dtype == "complex64" else 2),
            ("wrap", 0),
            ("symm", 0),
        ):
            agrees(name, draw(shape, dtype), draw(window, dtype, 1), mode, boundary, fill)


@pytest.mark.thorough
def test_a_large_kernel_keeps_a_nan_and_zeros_in_their_windows(cpu):
    image, kernel = draw((120, 160), "float32"), draw((40, 41), "float32", 1)
    image[5, 5], image[50:, 90:] = np.nan, 0
    expected = scipy.signal.convolve2d(image.astype(float), kernel).astype(np.float32)
    for found in signal.convolve2d(image, kernel, device=cpu), signal.convolve(image, kernel, device=cpu):
        assert_close(found, expected)
        np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("int64", "int64"), ("uint8", "uint8"), ("int8", "int16"), ("bool", "int8"), ("uint16", "float32"),
     ("float32", "float64"), ("float64", "complex64"), ("complex128", "int32")],
)  # fmt: skip
def test_types_are_scipys(ours, theirs):
    first, second = draw((30, 40), ours), draw((20, 21), theirs, 1)
    first, second = (array >> 25 if array.dtype == np.int64 else array for array in (first, second))
    for method in "auto", "direct", "fft":
        assert_close(
            signal.convolve(first, second, method=method),
            scipy.signal.convolve(first, second, method="direct"),
            1e-5,
        )
    assert_close(signal.convolve2d(first, second), scipy.signal.convolve2d(first, second), 1e-5)
    assert_close(signal.fftconvolve(first, second), scipy.signal.fftconvolve(first, second), 1e-5)


@pytest.mark.slow
def test_integers_beyond_float64_are_refused_in_every_kind_of_array():
    import dask.array

    large = draw((50,), "int32").astype(np.int64)
    for array in clconv.asarray(large), dask.array.from_array(large, 20):
        with pytest.raises(NotImplementedError, match="exact only up to"):
            np.asarray(signal.convolve(array, large >> 4))
        agrees("convolve", array, large >> 20)


@pytest.mark.thorough
def test_lists_scalars_and_empty_arrays():
    np.testing.assert_array_equal(
        signal.convolve([3, 4, 5, 6, 5, 4], [1, 2, 3]), [3, 10, 22, 28, 32, 32, 23, 12]
    )
    assert (
        signal.fftconvolve(np.float32(3), np.float32(4))
        == signal.correlate(np.float32(3), np.float32(4))
        == 12
    )
    assert signal.oaconvolve([], [1.0]).shape == (0,)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("convolve", (IMAGE, KERNEL[0]), "same dimensionality"),
        ("convolve", (IMAGE, KERNEL, "most"), "mode flags"),
        ("correlate", (IMAGE, KERNEL, "full", "fast"), "method flags"),
        ("convolve", (IMAGE[:3], KERNEL, "valid"), "at least as large"),
        ("convolve", ([], [1.0]), "empty"),
        ("convolve2d", (IMAGE[0], KERNEL[0]), "2-D"),
        ("correlate2d", (IMAGE, KERNEL, "same", "mirror"), "boundary flags"),
        ("convolve2d", (IMAGE, KERNEL, "full", "fill", 1j), "fillvalue"),
        ("convolve2d", (IMAGE, KERNEL, "full", "fill", [1, 2]), "fillvalue"),
        ("fftconvolve", (IMAGE, KERNEL, "full", 0), "incompatible shapes"),
        ("fftconvolve", (IMAGE, KERNEL, "full", []), "cannot be empty"),
        ("oaconvolve", (IMAGE, KERNEL, "full", [2]), "out of range"),
        ("oaconvolve", (IMAGE, KERNEL, "full", [0, 0]), "repeat"),
        ("fftconvolve", (IMAGE, KERNEL, "full", [0.5]), "integer"),
    ],
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_errors_are_of_scipys_type(name, arguments, message):
    with pytest.raises(clconv.Error, match=message) as ours:
        getattr(signal, name)(*arguments)
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        getattr(scipy.signal, name)(*arguments, **({"method": "direct"} if message == "empty" else {}))
    assert isinstance(ours.value, theirs.type)


def test_what_is_beyond_a_limit_is_refused_at_once():
    huge, large = (np.broadcast_to(np.float32(1), (2**14, n)) for n in (2**13, 2**9))
    for error, message, call in (
        (ValueError, "limit for an FFT is 67,108,864", lambda: signal.fftconvolve(huge, huge)),
        (ValueError, "limit for direct sums", lambda: signal.convolve2d(large, large)),
        (ValueError, "no FFT", lambda: signal.convolve(IMAGE, KERNEL, method="fft", precision="exact")),
        (NotImplementedError, r"2\*\*53", lambda: signal.convolve([2**40, 1], [2**20, 1])),
        (NotImplementedError, r"2\*\*46", lambda: signal.convolve([2**30, 1], [2**20, 1], method="fft")),
        (TypeError, "Tensor cannot hold", lambda: signal.convolve(clconv.asarray(IMAGE), KERNEL * 1j)),
        (TypeError, "real or complex", lambda: signal.convolve(["a"], ["b"])),
        (ValueError, "must be real", lambda: signal.richardson_lucy(IMAGE * 1j, KERNEL)),
        (ValueError, "2 axes", lambda: signal.richardson_lucy(IMAGE, KERNEL[0])),
        (NotImplementedError, "3 axes", lambda: signal.richardson_lucy(*np.ones((2, 2, 2, 2, 2)))),
    ):
        with pytest.raises(error, match=message) as caught:
            call()
        assert isinstance(caught.value, clconv.Error)


@on_each_kind
def test_a_small_device_takes_the_kernel_in_pieces_and_the_tiles_in_rounds(each_kind):
    device = restricted(each_kind, max_buffer=2**18)
    agrees("fftconvolve", draw((150, 160), "float32"), draw((120, 130), "float32", 1), "same", device=device)
    agrees("fftconvolve", draw((250, 250), "float32"), draw((50, 50), "float32", 1), "same", device=device)


@pytest.mark.thorough
@pytest.mark.parametrize("mode", MODES)
def test_dask_zarr_and_arrays_beyond_the_device(mode, cpu):
    import dask.array
    import zarr

    lazy, small = dask.array.from_array(IMAGE, (20, 25)), restricted(cpu, max_buffer=6000)
    for name, options in (
        ("fftconvolve", {}),
        ("convolve2d", {"boundary": "wrap"}),
        ("correlate2d", {"fillvalue": 2}),
    ):
        assert isinstance(agrees(name, lazy, KERNEL, mode, **options), dask.array.Array)
        agrees(name, zarr.array(IMAGE, chunks=(9, 9)), KERNEL, mode, **options)
        agrees(name, IMAGE, KERNEL, mode, **options, device=small)
    agrees("convolve2d", lazy[:4, :5], KERNEL, mode, "symm")
    agrees("fftconvolve", lazy * np.complex64(1 + 2j), draw((3, 4), "complex64"), mode)


@on_each_kind
@pytest.mark.parametrize(
    ("shape", "window"), [((60, 70), (6, 9)), ((12, 30, 40), (5, 4, 7)), ((500,), (31,))]
)
def test_richardson_lucy(shape, window, each_kind):
    image, psf = np.abs(draw(shape, "float32")), np.abs(draw(window, "float32", 1))
    for options in {}, {"clip": False}, {"filter_epsilon": 1e-3}, {"filter_epsilon": 1e3}, {"num_iter": 0}:
        options = {"num_iter": 6} | options
        expected = restoration.richardson_lucy(image.astype(float), psf / psf.sum(), **options).astype(
            np.float32
        )
        assert_close(
            signal.richardson_lucy(image, psf / psf.sum(), **options, device=each_kind), expected, 2e-5
        )


@pytest.mark.thorough
def test_richardson_lucy_on_other_arrays():
    import dask.array

    counts, psf = draw((50, 64), "uint8"), np.abs(KERNEL[:3, :4])
    expected = restoration.richardson_lucy(counts, psf, 3, False)
    for array in counts, clconv.asarray(counts.T.copy()).T, dask.array.from_array(counts, 32):
        found = signal.richardson_lucy(array, psf, 3, False)
        assert type(found) is type(array)
        assert_close(found, expected, 1e-12)


@pytest.mark.thorough
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_check_of_new_kernels_accepts_them(is_complex, cpu):
    given, weight = (
        Layout.dense((*shape, 2)[: 3 + is_complex], np.dtype("f")) for shape in ((2, 30, 40), (2, 5, 6))
    )
    problem = SpectralProblem(given, weight, given, (1, 2), (2, -3), is_complex, Epilogue(Step.DIVIDE))
    assert failure_of(problem, ranked(problem, cpu)[0], cpu) is None
    plain, rng = replace(problem, epilogue=Epilogue()), np.random.default_rng(0)
    operands = {"input": draw(given.shape, "float32"), "weight": draw(weight.shape, "float32", 1)}
    points = tuple(rng.integers(n, size=20) for n in given.shape)
    np.testing.assert_allclose(
        plain.reference(operands, points), plain.whole_reference(operands)[points], atol=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_random_shapes(seed, each_kind):
    rng, ndim = np.random.default_rng(seed), seed % 3 + 1
    width = {"vector_width": int(rng.choice([4, 8, 16]))} if each_kind.kind == "cpu" else {}
    longest, dtype = (
        [200_000, 700, 70][ndim - 1],
        rng.choice(["float32", "float64", "complex64", "complex128"]),
    )
    shape, window = (tuple(np.exp(rng.uniform(0.7, np.log(longest), ndim)).astype(int)) for _ in range(2))
    agrees(
        "fftconvolve",
        draw(shape, dtype),
        draw(window, dtype, 1),
        MODES[seed % 2],
        device=restricted(each_kind, **width),
    )
