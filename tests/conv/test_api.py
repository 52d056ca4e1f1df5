"""`conv2d` and `Conv2d` as users call them, against PyTorch in float64.

Most tests share one weight shape, so that they share their kernels too.
"""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

import clconv
from clconv import Activation, Conv2d, activations, asarray, conv2d
from clconv.core.activation import NAMED
from clconv.planning.planner import choose
from clconv.runtime.device import capabilities_of, restricted
from convolutions import error, torch_conv

ONE = (1, 1), (1, 1)


def noise(*shape, seed=0):
    """Channels-last, as results are."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
    return np.moveaxis(np.moveaxis(values, -3, -1).copy(), -1, -3) if len(shape) > 2 else values


X, WEIGHT, BIAS, RESIDUAL = noise(2, 4, 7, 9), noise(8, 4, 3, 2), noise(8), noise(2, 8, 7, 10)
EXPECTED = torch_conv(X, WEIGHT, BIAS, padding=ONE)


@pytest.fixture
def layer():
    return Conv2d(WEIGHT, BIAS, padding=1)


@pytest.fixture(params=[np.array, asarray], ids=["host", "tensor"])
def put(request):
    """Copies an array to where the test wants it."""
    return request.param


def assert_close(result, expected, bound=1e-5):
    assert result.shape == expected.shape
    assert error(result, expected) <= bound


def test_the_first_argument_decides_the_kind_of_result(put, layer):
    x = put(X)
    for result in conv2d(x, WEIGHT, BIAS, 1, 1), conv2d(x, asarray(WEIGHT), asarray(BIAS), 1, 1), layer(x):
        assert type(result) is type(x)
        assert result.dtype == np.float32
        assert_close(result, EXPECTED)


def test_positional_arguments_are_pytorchs():
    x, weight, arguments = noise(2, 8, 11, 13), noise(6, 4, 3, 2), ((2, 1), (1, 2), (1, 3), 2)
    expected = functional.conv2d(*(torch.tensor(a).double() for a in (x, weight, BIAS[:6])), *arguments)
    assert_close(conv2d(x, weight, BIAS[:6], *arguments), expected.numpy())
    assert_close(Conv2d(weight, BIAS[:6], *arguments)(x), expected.numpy())


@pytest.mark.parametrize(
    ("padding", "stride", "meaning"),
    [
        ("valid", 1, ((0, 0), (0, 0))),
        ("same", 1, ((1, 1), (0, 1))),
        ("same", 2, ((1, 1), (0, 1))),
        (np.int64(2), 1, ((2, 2), (2, 2))),
        ([4], [1], ((4, 4), (4, 4))),
        (np.array([2, 0]), 1, ((2, 2), (0, 0))),
        (((0, 3), [2, 1]), 1, ((0, 3), (2, 1))),
    ],
)
def test_forms_of_padding(padding, stride, meaning):
    assert_close(conv2d(X, WEIGHT, None, stride, padding), torch_conv(X, WEIGHT, None, stride, meaning))


def test_unbatched_input(put, layer):
    assert_close(layer(put(X[1])), EXPECTED[1])
    assert_close(conv2d(put(X[1]), WEIGHT, BIAS, 1, 1, residual=RESIDUAL[0]), EXPECTED[1] + RESIDUAL[0])


def test_an_empty_batch_gives_an_empty_result(put, layer):
    for result in conv2d(put(X[:0]), WEIGHT, BIAS, 1, 1), layer(put(X[:0]), residual=RESIDUAL[0]):
        assert (np.asarray(result).shape, result.dtype) == ((0, 8, 7, 10), np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
def test_integers_are_computed_as_float32(put, layer, dtype):
    x = np.abs(X * 20).astype(dtype)
    for _ in range(2):
        result = layer(put(x))
        assert result.dtype == np.float32
        assert_close(result, torch_conv(x, WEIGHT, BIAS, padding=ONE))


@pytest.mark.parametrize(("dtype", "bound"), [(np.float16, 2e-3), (np.float64, 1e-12)])
def test_the_result_has_the_inputs_type(device, layer, dtype, bound):
    if dtype == np.float64 and not capabilities_of(device).has("float64"):
        pytest.skip("this device has no float64")
    result = layer(X.astype(dtype), RESIDUAL)
    assert result.dtype == dtype
    assert_close(result, EXPECTED + RESIDUAL, bound)


def test_float64_raises_on_a_device_without_it(device):
    with pytest.raises(NotImplementedError, match="no float64; convert"):
        conv2d(X.astype(float), WEIGHT, device=restricted(device, hide=("float64",)))


def test_high_precision_keeps_its_bound():
    assert_close(conv2d(X, WEIGHT, BIAS, 1, 1, precision="high"), EXPECTED, 2e-3)


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def in_a_record(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


ODD_ARRAYS = {
    "channels first": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "every other": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "misaligned": misaligned,
    "a record's field": in_a_record,
    "torch": torch.tensor,
}


@pytest.mark.parametrize("odd", ODD_ARRAYS.values(), ids=ODD_ARRAYS)
def test_odd_host_arrays(odd):
    x, weight, bias = odd(X), odd(WEIGHT), odd(BIAS)
    assert_close(conv2d(x, weight, bias, 1, 1), EXPECTED)
    assert_close(Conv2d(weight, bias, 1, 1)(x), EXPECTED)
    np.testing.assert_array_equal(x, X)


def test_lists_and_broadcast_arrays():
    whole = (X * 9).astype(int)
    assert_close(
        conv2d(whole.tolist(), WEIGHT.tolist(), tuple(BIAS), 1, 1), torch_conv(whole, WEIGHT, BIAS, 1, ONE)
    )
    repeated = np.broadcast_to(X[:1], X.shape)
    assert_close(conv2d(repeated, WEIGHT, BIAS, 1, 1), EXPECTED[[0, 0]])


def test_a_file_mapped_for_reading(tmp_path, layer):
    np.save(tmp_path / "x.npy", np.ascontiguousarray(X))
    assert_close(layer(np.load(tmp_path / "x.npy", mmap_mode="r")), EXPECTED)


@pytest.mark.parametrize(
    "index", [np.s_[...], np.s_[0], np.s_[:1, :, :1, :1], np.s_[0, 0], np.s_[0, 0, 0, 0]]
)
def test_the_residual_broadcasts(put, layer, index):
    x = put(X)
    for sign in 1, -1:  # the second call takes the short way
        assert_close(layer(x, put(sign * RESIDUAL[index])), EXPECTED + sign * RESIDUAL[index])


def test_out_may_be_the_inside_of_a_padded_buffer(put, layer):
    whole = put(np.full((2, 9, 12, 16), 7, np.float32)).transpose(0, 3, 1, 2)
    for start in 0, 8:
        out = whole[:, start : start + 8, 1:-1, 1:-1]
        assert layer(put(X), out=out) is out
    expected = np.pad(np.tile(EXPECTED, (1, 2, 1, 1)), [(0, 0), (0, 0), *ONE], constant_values=7)
    np.testing.assert_allclose(whole, expected, atol=1e-4)


@pytest.mark.parametrize("odd", ["byte-swapped", "misaligned", "negative strides"])
def test_out_may_be_an_odd_host_array(odd):
    out = ODD_ARRAYS[odd](np.zeros_like(RESIDUAL))
    assert conv2d(X, WEIGHT, BIAS, 1, 1, out=out) is out
    assert_close(out, EXPECTED)


def test_out_may_be_the_residual(put, layer):
    total = put(RESIDUAL)
    for turn in 1, 2, 3:
        layer(put(X), total, total if turn < 3 else total[...])
        assert_close(total, RESIDUAL + turn * EXPECTED)


def test_out_may_be_other_channels_of_the_input_but_not_its_own(put):
    layer, values = Conv2d(WEIGHT, BIAS, padding="same"), noise(2, 16, 7, 9)
    whole = put(values)
    for _ in range(2):
        layer(whole[:, :4], out=whole[:, 8:])
    assert_close(whole[:, 8:], torch_conv(values[:, :4], WEIGHT, BIAS, 1, ((1, 1), (0, 1))))
    np.testing.assert_array_equal(whole[:, :8], values[:, :8])
    # The same layouts as those that have just passed.
    with pytest.raises(ValueError, match=r"out \(shape \(2, 8, 7, 9\).*overlaps the input"):
        layer(whole[:, 8:12], out=whole[:, 8:])


def test_out_may_not_half_overlap_the_residual(put, layer):
    whole = put(noise(4, 8, 7, 10))
    layer(put(X), whole[:2], whole[2:])
    with pytest.raises(ValueError, match="overlaps the residual"):
        layer(put(X), whole[:2], whole[1:3])


def windows_of(shape):
    return np.lib.stride_tricks.as_strided(np.zeros(99, np.float32), shape, (4,) * len(shape))


OUT = 2, 8, 5, 8
ERRORS = [
    ({"input": X[0, 0]}, ValueError, r"input must have shape.*\(7, 9\)"),
    ({"input": X[None]}, ValueError, r"input must have shape.*\(1, 2, 4, 7, 9\)"),
    ({"input": X[:, :3]}, ValueError, r"input has 3 channels.*\(8, 4, 3, 2\) takes 4"),
    ({"input": X.transpose(0, 2, 3, 1)}, ValueError, "if its channels are last, transpose it"),
    ({"input": X[:, :, :0]}, ValueError, "has no pixels"),
    ({"input": X[:, :, :2]}, ValueError, r"kernel spans \(3, 2\).*padded input's \(2, 9\)"),
    ({"input": None}, TypeError, "input must be an array of real numbers, not None"),
    ({"input": "cat.png"}, TypeError, "input must be an array of real numbers, not str"),
    ({"input": X * 1j}, TypeError, "complex64"),
    ({"input": [[1, 2], [3]]}, TypeError, "input must be an array"),
    ({"weight": WEIGHT[0]}, ValueError, r"weight must have shape.*\(4, 3, 2\)"),
    ({"weight": WEIGHT[:0]}, ValueError, r"weight must have shape.*\(0, 4, 3, 2\)"),
    ({"weight": torch.ones(8, 4, 1, 1, requires_grad=True)}, TypeError, "weight must be an array.*detach"),
    ({"bias": BIAS[:3]}, ValueError, r"bias must have shape \(8,\).*\(3,\)"),
    ({"stride": 0}, ValueError, "stride must be at least 1, not 0"),
    ({"stride": (1, -2)}, ValueError, "stride must be at least 1, not -2"),
    ({"stride": 1.5}, TypeError, "stride must be an integer, not 1.5"),
    ({"stride": (1, 1, 1)}, ValueError, "stride must be one integer or two"),
    ({"stride": 2**31}, ValueError, "size of 2,147,483,648"),
    ({"dilation": 0}, ValueError, "dilation must be at least 1, not 0"),
    ({"dilation": 4}, ValueError, r"kernel spans \(9, 5\)"),
    ({"padding": -1}, ValueError, "padding must be at least 0, not -1"),
    ({"padding": "full"}, ValueError, "padding must be 'same', 'valid' or numbers, not 'full'"),
    ({"padding": (1, 1, 1, 1)}, ValueError, r"padding must be.*\(1, 1, 1, 1\)"),
    ({"padding": None}, TypeError, "padding must be an integer, not None"),
    ({"padding": 10**7}, MemoryError, r"shape \(2, 8, 20000005, 20000008\) needs"),
    ({"padding": 10**5000}, ValueError, "padding must fit in 64 bits"),
    ({"groups": 0}, ValueError, "groups must be at least 1, not 0"),
    ({"groups": 3}, ValueError, "groups=3 does not divide the weight's 8"),
    ({"groups": 2}, ValueError, r"input has 4 channels.*takes 8 \(4 in each of 2 groups\)"),
    ({"activation": "rleu"}, ValueError, "'rleu' is unknown; use one of relu"),
    ({"activation": np.tanh}, TypeError, "activation must be a name"),
    ({"activation": activations.prelu([1, 2])}, ValueError, "2 slopes, but the output has 8"),
    ({"precision": "low"}, ValueError, "precision must be.*'low'"),
    ({"algorithm": "fft"}, ValueError, "'fft' is unknown; use one of"),
    ({"algorithm": ["direct"]}, TypeError, "algorithm must be a name"),
    ({"algorithm": "winograd"}, NotImplementedError, "winograd .*leave algorithm= out"),
    ({"device": "abacus"}, ValueError, "'abacus' matches none of"),
    ({"residual": RESIDUAL}, ValueError, r"residual of shape \(2, 8, 7, 10\).*\(2, 8, 5, 8\)"),
    ({"residual": np.zeros((1, *OUT))}, ValueError, "does not broadcast"),
    ({"out": RESIDUAL}, ValueError, r"out has shape \(2, 8, 7, 10\).*\(2, 8, 5, 8\)"),
    ({"out": np.zeros(OUT)}, TypeError, "out has type float64.*float32"),
    ({"out": []}, TypeError, "out must be a NumPy array"),
    ({"out": np.broadcast_to(np.float32(0), OUT)}, ValueError, "out is read-only"),
    ({"out": windows_of(OUT)}, ValueError, "its elements overlap"),
]


def through_a_layer(input, residual=None, out=None, **settings):
    return Conv2d(**settings)(input, residual, out)


@pytest.mark.parametrize("function", [conv2d, through_a_layer])
@pytest.mark.parametrize(("change", "kind", "message"), ERRORS, ids=[message[:30] for *_, message in ERRORS])
def test_errors_name_the_values(function, change, kind, message):
    with pytest.raises(kind, match=message) as caught:
        function(**{"input": X, "weight": WEIGHT} | change)
    assert isinstance(caught.value, clconv.Error)


def test_tensors_on_two_devices_are_an_error(device, layer):
    other = restricted(device)
    here, there = asarray(X), asarray(RESIDUAL, device=other)
    layer(here, asarray(RESIDUAL), asarray(RESIDUAL))
    for call in (
        lambda: conv2d(here, asarray(WEIGHT, device=other)),
        lambda: conv2d(here, WEIGHT, device=other),
        lambda: layer(here, there, asarray(RESIDUAL)),
        lambda: layer(here, asarray(RESIDUAL), there),
        lambda: Conv2d(WEIGHT, device=other)(here),
    ):
        with pytest.raises(ValueError, match=r"is on .* but this call runs on"):
            call()
    assert layer(asarray(X, device=other)).device is other


def activated(values, activation):
    """The activation alone, through a convolution that changes nothing."""
    x = np.asarray(values, np.float32).reshape(1, 1, 1, -1)
    return conv2d(x, np.ones((1, 1, 1, 1)), activation=activation).ravel()


ACTIVATIONS = {name: (name, getattr(functional, name)) for name in NAMED} | {
    "leaky_relu(0.3)": (activations.leaky_relu(0.3), lambda x: functional.leaky_relu(x, 0.3)),
    "elu(2)": (activations.elu(2), lambda x: functional.elu(x, 2)),
    "clip(high=1.5)": (activations.clip(high=1.5), lambda x: x.clamp(max=1.5)),
}


@pytest.mark.parametrize(("ours", "theirs"), ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_activations_match_pytorch_on_any_number(ours, theirs):
    large = np.array([20, 89, 105, 1e4, 1e20, 3e38])
    values = np.concatenate([np.linspace(-8, 8, 65), large, -large, [np.nan, 1e-20]]).astype(np.float32)
    expected = theirs(torch.tensor(values).double()).numpy()
    np.testing.assert_allclose(activated(values, ours), expected, rtol=1e-5, atol=1e-6, equal_nan=True)


def test_the_activation_comes_last_and_prelu_is_by_channel():
    slopes = np.linspace(-1, 2, 8)
    expected = functional.prelu(torch.tensor(EXPECTED + RESIDUAL), torch.tensor(slopes)).numpy()
    assert_close(
        conv2d(X, WEIGHT, BIAS, 1, 1, activation=activations.prelu(slopes), residual=RESIDUAL), expected
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: activations.clip(2, 1), "low <= high"),
        (lambda: activations.leaky_relu("steep"), "negative_slope must be a number"),
        (lambda: activations.elu(np.nan), "not NaN"),
        (lambda: activations.prelu([[1, 2], [3, 4]]), r"shape \(2, 2\)"),
        (lambda: Activation(np.tanh), "takes a string"),
    ],
)
def test_bad_parameters_of_activations(make, message):
    with pytest.raises(clconv.Error, match=message):
        make()


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("x > 0 ? x\n\t: x * x + (x < -1)", lambda x: np.where(x > 0, x, x * x + (x < -1))),
        (
            "max(x, 0) + clamp(x, -1, 2) * exp(1) - -pown(x, 2) / 2.f + (int)x % 2 * 1e-1",
            lambda x: x.clip(0) + x.clip(-1, 2) * np.e + x * x / 2 + np.fmod(np.trunc(x), 2) / 10,
        ),
        ("!" * 399 + "x", lambda x: x == 0),
    ],
    ids=["a comparison is 0 or 1", "functions take whole numbers", "the deepest allowed"],
)
def test_users_expressions(expression, function):
    values = np.linspace(-4, 4, 33)
    np.testing.assert_allclose(activated(values, Activation(expression)), function(values), atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "", " \n", "x; return 0", "x); } kernel void k() { (0", "x // y", "x /* y */", 'printf("%d", 1)',
        "x\n#include <x.h>", "x\\\n", "*(float *)8", "*(float (*))8", "(&x)[9]", "x = 1", "x++",
        "x <: 9 :>", "(<% x %>)", "x %: x", "x +", "(x", "x)", "x ? 1", "x : 1", "x, x", "2 x", "x(1)", "exp",
        "exp()", "y", "get_global_id(0)", "slope", "x\0", "x \N{MINUS SIGN} 1", "!" * 4000 + "x",
        "x" + " " * 5000, "x ??( 9 ??)",
    ],
    ids=lambda text: repr(text[:20]),
)  # fmt: skip
def test_other_text_is_refused_before_it_reaches_a_compiler(text):
    with pytest.raises(ValueError, match="the activation") as caught:
        Activation(text)
    assert isinstance(caught.value, clconv.Error)


def test_an_expression_with_wrong_types_gets_the_compilers_reason():
    with pytest.raises(clconv.Error, match="cannot compile"):
        activated([1], Activation("x % 2"))


def test_a_layer_keeps_its_own_weights(put):
    weight, bias = put(WEIGHT), BIAS.copy()
    layer = Conv2d(weight, bias, padding=1)
    conv2d(put(np.zeros((8, 4, 3, 2), np.float32)), np.zeros((4, 4, 1, 1)), out=weight)
    bias[:] = 0
    assert not np.asarray(weight).any()
    assert_close(layer(X), EXPECTED)


def test_equal_calls_give_equal_bits(layer):
    first = layer(X)
    for again in layer(X), layer(asarray(X)), conv2d(X, WEIGHT, BIAS, 1, 1):
        np.testing.assert_array_equal(again, first)


def test_the_listed_algorithms_can_be_named_and_are_explained(layer, device):
    names = layer.algorithms(X)
    assert f"algorithm: {names[0]}(" in layer.explain(X)
    assert_close(conv2d(X, WEIGHT, BIAS, 1, 1, algorithm=names[0]), EXPECTED)
    for name in names:
        named = Conv2d(WEIGHT, BIAS, padding=1, algorithm=name)
        for part in f"algorithm: {name}(", device.name, "input=2x4x7x9", "why:", "kernel ":
            assert part in named.explain(X)


def test_a_new_image_size_seldom_compiles(device, layer):
    seen, new = set(), []
    for n in range(20):
        problem, _ = layer._problem(noise(1, 4, 200 + 7 * n, 300 - 5 * n))
        sources = set(choose(problem, device)[0].recipe(problem, capabilities_of(device)).sources)
        new.append(not sources <= seen)
        seen |= sources
    assert sum(new) <= 5


@pytest.mark.parametrize("clone", [lambda layer: pickle.loads(pickle.dumps(layer)), copy.deepcopy])
def test_a_used_layer_can_be_pickled(put, device, clone):
    layer = Conv2d(put(WEIGHT), BIAS, padding=1, activation="gelu", device=device)
    first = layer(X)
    assert_close(first, functional.gelu(torch.tensor(EXPECTED)).numpy())
    np.testing.assert_array_equal(clone(layer)(X), first)


def test_threads_share_a_layer(layer):
    def work(seed):
        x = noise(1 + seed % 2, 4, 7, 9, seed=seed)
        tensor = asarray(x)
        results = [layer(tensor) for _ in range(40)] + [conv2d(x, WEIGHT, BIAS, 1, 1) for _ in range(10)]
        return x, results

    with ThreadPoolExecutor(8) as pool:
        for x, results in list(pool.map(work, range(16))):
            expected = torch_conv(x, WEIGHT, BIAS, padding=ONE)
            assert max(error(result, expected) for result in results) < 1e-5


@pytest.mark.slow
def test_more_than_two_billion_elements(device):
    shape = 33, 8, 2048, 4096
    if capabilities_of(device).max_buffer < 2 * np.prod(shape) or device.memory < 12 * 2**30:
        pytest.skip("needs two buffers of 4.2 GiB")
    image = noise(1, *shape[1:]).astype(np.float16)
    scales = np.linspace(0.5, 2, 33).astype(np.float16).reshape(-1, 1, 1, 1)
    weight = noise(8, 8, 1, 1)
    x = conv2d(asarray(np.broadcast_to(image, shape)), np.eye(8)[..., None, None], residual=scales)
    y = conv2d(x, weight)
    assert x.size == y.size > 2**31
    for n, rows in (0, np.s_[:2]), (31, np.s_[-2:]), (32, np.s_[:2]), (32, np.s_[-2:]):
        assert_close(y[n : n + 1, :, rows], torch_conv(image[:, :, rows] + scales[n], weight), 2e-3)
