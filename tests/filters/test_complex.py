"""Complex input and weights in `clconv.ndimage`, against SciPy in complex128."""

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from filter_references import random_array


def complex_array(shape, seed=0):
    return random_array(shape, "float32", seed) + 1j * random_array(shape, "float32", seed + 1)


FIELD, WINDOW = complex_array((14, 21)), complex_array((3, 4), 2) / 4
BORDER = {"mode": "constant", "cval": 2 - 1j}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "array", "arguments", "options"),
    [
        ("correlate", FIELD, [WINDOW], {"origin": (1, -1), **BORDER}),
        ("convolve", FIELD.real, [WINDOW], {"mode": "constant", "cval": 3}),
        ("convolve", FIELD, [WINDOW.real], {}),
        ("correlate1d", FIELD, [WINDOW[0].tolist(), 0], BORDER),
        ("convolve1d", FIELD, [WINDOW[0]], {"origin": -1}),
        ("gaussian_filter", FIELD, [1.2, (0, 1)], BORDER),
        ("uniform_filter", FIELD.astype(">c8"), [(4, 3)], BORDER),
        ("sobel", FIELD, [0], BORDER),
        ("laplace", FIELD, [], BORDER),
        ("gaussian_laplace", FIELD, [1], {}),
        ("gaussian_gradient_magnitude", FIELD, [1], BORDER),
    ],
)
def test_each_kind_of_filter(name, array, arguments, options):
    result = getattr(ndimage, name)(array, *arguments, **options)
    expected = getattr(scipy.ndimage, name)(array * np.float64(1), *arguments, **options)
    assert result.dtype == np.complex64
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_output_may_be_the_input():
    array = FIELD.copy()
    assert ndimage.correlate(array, WINDOW, output=array) is array
    np.testing.assert_allclose(array, scipy.ndimage.correlate(FIELD, WINDOW), rtol=0, atol=1e-5)


def test_a_real_output_type_is_promoted_with_a_warning():
    with pytest.warns(UserWarning, match="promoting specified output dtype to complex") as caught:
        assert ndimage.correlate(FIELD, WINDOW, output=np.float32).dtype == np.complex64
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ndimage.sobel(FIELD, output=FIELD.real.copy()), "must be complex64 or complex128"),
        (lambda: ndimage.sobel(FIELD, output="no type"), "a type of complex numbers"),
        (lambda: ndimage.sobel(FIELD, output=FIELD[1:]), "shape"),
        (lambda: ndimage.sobel(FIELD.real, **BORDER), "cval must be a real number"),
        (lambda: ndimage.correlate1d(FIELD, [1j, complex(0, np.inf)]), "finite"),
        (lambda: ndimage.correlate(clconv.asarray(FIELD.real), WINDOW), "a Tensor cannot hold"),
    ],
)
def test_mistakes_get_a_clear_error(call, words):
    with pytest.raises(clconv.Error, match=words):
        call()
