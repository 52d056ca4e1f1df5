"""`clconv.ndimage` against `scipy.ndimage` in float64."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import clconv
from clconv import ndimage
from filter_references import MODES, assert_rounds_to, hard_array, random_array
from hard_data import KINDS

thorough = pytest.mark.thorough
modes = st.sampled_from(MODES[:5])
seeds = st.integers(0, 2**20)
shapes = st.lists(st.integers(1, 9), min_size=1, max_size=5).map(tuple)


def agrees(name, array, *arguments, device=None, gain=1, **options):
    result = getattr(ndimage, name)(array, *arguments, device=device, **options)
    assert result.dtype == options.pop("output", array.dtype)
    expected = getattr(scipy.ndimage, name)(array.astype(np.float64), *arguments, **options)
    magnitude = max(np.nanmax(np.abs(array.astype(np.float64))), abs(options.get("cval", 0)))
    assert_rounds_to(result, expected, magnitude * gain)


def agrees_on_hard_data(name, shape, seed, *arguments, reach, gain=1, device=None, **options):
    """Bounds each element by the largest value within `reach` of it along each axis, so zeros must give zero."""
    for data in KINDS:
        array = hard_array(shape, "float32", data, seed)
        result = getattr(ndimage, name)(array, *arguments, device=device, **options)
        expected = getattr(scipy.ndimage, name)(array.astype(np.float64), *arguments, **options)
        if name == "uniform_filter":  # SciPy's running sums leave a residue
            expected[np.abs(expected) < 1e-12] = 0
        nearby, sizes = np.abs(array), np.minimum(2 * np.array(reach) + 1, 2 * np.array(shape))
        used = set(np.atleast_1d(options["mode"]))
        border = {"mode": "wrap"} if "wrap" in used else {"mode": "nearest"}
        nearby = scipy.ndimage.maximum_filter(nearby, sizes, **border)
        if "constant" in used:
            nearby = (
                scipy.ndimage.maximum_filter(np.zeros(shape), sizes, mode="constant", cval=options["cval"])
                + nearby
            )
        assert_rounds_to(result, expected, gain * nearby)


def each_axis(draw, count, values):
    return draw(values | st.lists(values, min_size=count, max_size=count))


def origin_for(size):
    return st.integers(-(size // 2), (size - 1) // 2)


def some_axes(draw, ndim):
    return draw(st.lists(st.integers(0, ndim - 1), min_size=1, unique=True))


@pytest.mark.parametrize("name", sorted({*ndimage.__all__} - {"patch"}))
def test_signatures_start_as_scipys(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters for module in (ndimage, scipy.ndimage)
    )
    theirs = [(p.name, p.kind, p.default) for p in theirs.values() if p.kind != p.VAR_KEYWORD]
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(theirs)] == theirs


VOLUME = random_array((9, 14, 21), "float32")
WINDOW = random_array((3, 2, 4), "float64") / 8


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        (
            "gaussian_filter",
            [(1, 0, 1.5)],
            {"order": (1, 0, 2), "mode": ["wrap", "mirror", "constant"], "cval": 2},
        ),
        ("gaussian_filter", [1.5], {"axes": (2, 0), "truncate": 2.5, "radius": (None, 2)}),
        ("gaussian_filter1d", [1.2, 1, 3], {"mode": "grid-wrap"}),
        ("uniform_filter", [(4, 1, 5)], {"origin": (-2, 0, 1), "mode": "nearest"}),
        ("uniform_filter1d", [6, 0], {"origin": 2}),
        ("correlate", [WINDOW], {"origin": (1, -1, 0), "mode": "mirror"}),
        ("convolve", [WINDOW], {"origin": (1, -1, 0), "mode": "constant", "cval": -1}),
        ("convolve", [WINDOW[0]], {"axes": (0, 2)}),
        ("correlate1d", [[1, -2, 0, 0.5], 1], {"origin": -1}),
        ("convolve1d", [[1, -2, 0, 0.5]], {"origin": 1}),
        ("sobel", [1], {"mode": ["constant", "wrap", "constant"], "cval": 1}),
        ("prewitt", [], {}),
        ("laplace", [], {"mode": ["wrap", "nearest", "constant"], "cval": 3}),
        ("gaussian_laplace", [(1, 1.5, 1)], {"truncate": 3}),
        ("gaussian_gradient_magnitude", [1], {"mode": "nearest"}),
    ],
)
def test_each_function(name, arguments, options):
    agrees(name, VOLUME, *arguments, **options)


@thorough
@settings(max_examples=30)
@given(shapes, st.data())
def test_gaussians_with_any_arguments(shape, data):
    draw, seed = data.draw, data.draw(seeds)
    axes = some_axes(draw, len(shape))
    sigma = each_axis(draw, len(axes), st.sampled_from([0, 0.7, 1, 2.6]))
    order, mode = each_axis(draw, len(axes), st.integers(0, 2)), each_axis(draw, len(axes), modes)
    reach = np.zeros(len(shape), int)
    reach[axes] = 4 * np.array(sigma) + 0.5
    agrees_on_hard_data(
        "gaussian_filter", shape, seed, sigma, order, mode=mode, cval=1.5, axes=axes, reach=reach, gain=4
    )
    for name in ("gaussian_laplace", "gaussian_gradient_magnitude"):
        agrees_on_hard_data(name, shape, seed, 1.1, mode=draw(modes), cval=1.5, axes=axes, reach=4)


@thorough
@settings(max_examples=30)
@given(shapes, st.data())
def test_boxes_and_edges_with_any_arguments(shape, data):
    draw, seed = data.draw, data.draw(seeds)
    axes = some_axes(draw, len(shape))
    sizes = [draw(st.integers(1, 24)) for _ in axes]
    origin, mode = [draw(origin_for(size)) for size in sizes], each_axis(draw, len(axes), modes)
    reach = np.zeros(len(shape), int)
    reach[axes] = np.array(sizes) // 2 + np.abs(origin)
    agrees_on_hard_data(
        "uniform_filter", shape, seed, sizes, mode=mode, cval=1.5, origin=origin, axes=axes, reach=reach
    )
    agrees_on_hard_data("laplace", shape, seed, mode=mode, cval=1.5, axes=axes, reach=1)
    name = draw(st.sampled_from(["sobel", "prewitt"]))
    mode = each_axis(draw, len(shape), modes)
    agrees_on_hard_data(name, shape, seed, axes[0], mode=mode, cval=1.5, reach=1, gain=3 ** len(shape))


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_dense_kernels(kind, request):
    device = request.getfixturevalue(kind)

    kinds = itertools.cycle(KINDS)

    @settings(max_examples=30)
    @given(shapes | st.tuples(st.integers(40, 80), st.integers(60, 300)), modes, st.data())
    def holds(shape, mode, data):
        array = hard_array(shape, "float32", next(kinds), data.draw(seeds))
        # SciPy misreads an axis that is several times shorter than the window.
        sizes = [data.draw(st.integers(1, min(2 * length, 40 // len(shape) ** 2 + 2))) for length in shape]
        origin = [data.draw(origin_for(size)) for size in sizes]
        window = random_array(sizes, "float64") * (random_array(sizes, "float64", 1) > -1)
        if array.size > 1 and data.draw(st.booleans()):
            array.flat[array.size // 3] = np.nan
        name = data.draw(st.sampled_from(["correlate", "convolve"]))
        options, theirs = {"mode": mode, "cval": 2, "origin": origin}, getattr(scipy.ndimage, name)
        result, wide = (
            getattr(ndimage, name)(array, window, **options, device=device),
            array.astype(np.float64),
        )
        assert_rounds_to(
            result, theirs(wide, window, **options), theirs(np.abs(wide), np.abs(window), **options)
        )

    holds()
    agrees("correlate", random_array((70, 90, 3), "float32"), np.ones((37, 45, 1)) / 1665, device=device)


@pytest.mark.oclgrind
@thorough
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_tiny_dense_and_pointwise_cases(kind, request):
    array, device = random_array((2, 5, 7), "float32"), request.getfixturevalue(kind)
    agrees("correlate", array, random_array((2, 5, 2), "float64"), device=device, gain=4)
    agrees("gaussian_gradient_magnitude", array[0], 0.3, device=device)


@thorough
@pytest.mark.parametrize(
    ("given", "output"),
    [("uint8", "float32"), ("int32", "int32"), ("int64", "int64"), ("bool", "float32"), ("float32", "int8")],
)
def test_types(given, output):
    array = random_array((11, 30), given) * (200 if given == "float32" else np.ones((), given))
    agrees("gaussian_filter", array, 1, output=output)
    agrees("correlate", array, WINDOW[0], output=output)


@thorough
def test_a_boolean_result_is_whether_it_rounds_to_more_than_zero():
    mask = random_array((11, 30), "bool")
    np.testing.assert_array_equal(
        ndimage.uniform_filter(mask), scipy.ndimage.uniform_filter(mask * 1.0) > 0.5
    )


def test_output_may_be_an_array_or_the_input():
    expected, array = scipy.ndimage.gaussian_filter(VOLUME.astype(np.float64), 1), VOLUME.copy()
    assert ndimage.gaussian_filter(array, 1, output=array) is array
    assert_rounds_to(array, expected)


def test_a_derivative_into_an_unsigned_type_warns_and_saturates():
    ramp = np.array([[200, 100, 0, 0, 200, 200]], np.uint8)
    with pytest.warns(UserWarning, match=r"output=np\.float32") as caught:
        assert ndimage.sobel(ramp).tolist() == [[0, 0, 0, 255, 255, 0]]
    assert caught[0].filename == __file__


def test_what_it_lacks_is_named():
    with pytest.raises(clconv.Error, match=r"does not implement label.*scipy\.ndimage"):
        ndimage.label(VOLUME)
    with pytest.raises(ImportError, match="does not implement zoom"):
        from clconv.ndimage import zoom  # noqa: F401
    assert not hasattr(ndimage, "label")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ndimage.gaussian_filter(VOLUME, -1), "sigma"),
        (lambda: ndimage.gaussian_filter(VOLUME, (1, 2)), "one value or 3"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, order=-1), "order"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, truncate=1e9), "limit"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, axes=(0, -3)), "must not repeat"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, mode="renormalize"), "unknown"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, output=complex), "real numbers"),
        (lambda: ndimage.gaussian_filter(VOLUME, 1, output=VOLUME[1:]), "shape"),
        (lambda: ndimage.sobel(VOLUME, 3), "axis 3 is out of range"),
        (lambda: ndimage.uniform_filter(VOLUME, 3, origin=2), "origin"),
        (lambda: ndimage.uniform_filter1d(VOLUME, 0), "size"),
        (lambda: ndimage.correlate(VOLUME, WINDOW[0]), "3 axes"),
        (lambda: ndimage.correlate1d(VOLUME, []), "non-empty"),
    ],
)
def test_mistakes_get_a_clear_error(call, words):
    with pytest.raises(clconv.Error, match=words):
        call()


@pytest.mark.parametrize(
    ("name", "arguments", "options", "released"),
    [
        ("gaussian_filter", [VOLUME, (1, 2)], {}, ValueError),
        ("gaussian_filter", [VOLUME, 1], {"mode": "edge"}, ValueError),
        ("gaussian_filter1d", [VOLUME, 1], {"mode": 3}, TypeError),
        ("gaussian_filter1d", [VOLUME, 1], {"radius": 1.5}, TypeError),
        ("gaussian_filter", [VOLUME, 1], {"output": VOLUME[1:]}, ValueError),
        ("gaussian_filter", [VOLUME, 1], {"output": complex}, TypeError),
        ("gaussian_filter", [VOLUME, 1], {"axes": (3,)}, ValueError),
        ("gaussian_filter", [VOLUME.astype(object), 1], {}, TypeError),
        ("sobel", [VOLUME, 3], {}, ValueError),
        ("uniform_filter1d", [VOLUME, 0], {}, ValueError),
        ("uniform_filter", [VOLUME], {"origin": 2}, ValueError),
        ("correlate", [VOLUME, WINDOW[0]], {}, ValueError),
        ("correlate1d", [VOLUME, []], {}, ValueError),
        ("correlate1d", [VOLUME, [1j]], {"cval": 1j}, TypeError),
    ],
)
def test_an_error_is_also_of_scipys_type(name, arguments, options, released):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as theirs:
        getattr(scipy.ndimage, name)(*arguments, **options)
    with pytest.raises(theirs.type) as ours:
        getattr(ndimage, name)(*arguments, **options)
    assert isinstance(ours.value, clconv.Error)
    assert isinstance(ours.value, released)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


def test_a_pickled_function_of_the_first_release_opens():
    assert pickle.loads(b"cclconv.ndimage\nsobel\n.") is ndimage.sobel
