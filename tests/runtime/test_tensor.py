"""`Tensor` against NumPy, and its ways to and from pyopencl."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import clconv
from clconv import asarray
from clconv.core.element_types import ELEMENT_TYPES, TYPE_NAMES, dtype_named
from clconv.runtime.call import overlaps
from clconv.runtime.device import restricted
from clconv.runtime.drivers import cl

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def some_view(data, array, tensor):
    for _ in range(data.draw(st.integers(1, 3))):
        if data.draw(st.booleans()):
            axes = data.draw(st.permutations(range(array.ndim)))
            array, tensor = array.transpose(axes), tensor.transpose(axes)
        else:
            index = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True, allow_ellipsis=False))
            array, tensor = array[*np.index_exp[index], ...], tensor[index]
    return array, tensor


@settings(max_examples=120)
@given(
    st.data(),
    arrays.array_shapes(min_dims=0, max_dims=4, max_side=6),
    st.sampled_from(["u1", "f2", "f4", "i8"]),
)
def test_views_are_numpys(data, shape, dtype):
    whole = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    uploaded = asarray(whole)
    array, tensor = some_view(data, whole, uploaded)
    assert_same(tensor, array)
    assert tensor._buffer is uploaded._buffer
    assert (tensor.shape, tensor.ndim, tensor.size, tensor.nbytes) == (
        array.shape,
        array.ndim,
        array.size,
        array.nbytes,
    )
    if array.size:
        assert all(
            n == 1 or a == b for n, a, b in zip(array.shape, array.strides, tensor.strides, strict=True)
        )
        assert tensor._offset * array.itemsize % tensor._layout.alignment == 0
    assert_same(tensor.reshape(-1), array.reshape(-1))
    assert_same(asarray(array), array)
    other_array, other_tensor = some_view(data, whole, uploaded)
    assert overlaps(tensor, other_tensor) == np.shares_memory(array, other_array)


@pytest.mark.parametrize("dtype", [dtype.name for dtype in ELEMENT_TYPES])
def test_every_type_makes_the_round_trip_in_either_byte_order(dtype):
    values = VALUES.astype(dtype)
    assert_same(asarray(values.astype(values.dtype.newbyteorder())), values)
    assert_same(asarray(VALUES.tolist(), dtype), values)


@pytest.mark.parametrize(("origin", "target"), [("f4", "f2"), ("f2", "i2"), ("u1", "f4"), ("f4", "?")])
def test_astype_converts_as_numpy_does(origin, target):
    values = np.array([0, 0.5, 1, 2.7, 100.04, 255]).astype(origin)
    assert_same(asarray(values)[::-1].astype(target), values[::-1].astype(target))
    assert_same(asarray(np.tile(values, 3)).astype(target), np.tile(values, 3).astype(target))


@pytest.mark.slow
@pytest.mark.parametrize("origin", TYPE_NAMES)
def test_astype_converts_adjacent_elements_as_it_does_others(origin):
    values = np.array([0, 0.5, 1, 2.7, 100.04, 127, 255, 300, 40000, -0.0, -1, -2.5, -128, -300, 1e-3, 7])
    values = (values.astype(np.int64) if "int" in origin else values).astype(dtype_named(origin))
    spread = asarray(np.repeat(values, 2))[::2]
    for target in TYPE_NAMES:
        assert asarray(values).astype(target).numpy().tobytes() == spread.astype(target).numpy().tobytes()


def test_asarray_copies_host_arrays_and_keeps_tensors(device):
    values = VALUES.copy()
    tensor = asarray(values)
    values[:] = 0
    tensor.numpy()[:] = 0
    assert_same(tensor, VALUES)
    assert asarray(tensor) is asarray(tensor, np.float32, device=device) is tensor
    other = restricted(device)
    assert asarray(tensor, device=other).device is other
    assert_same(asarray(tensor.T, device=other), VALUES.T)


def test_a_tensor_acts_as_a_sequence_and_an_array(device):
    tensor = asarray(VALUES)
    assert [row.shape for row in tensor] == [(3, 4)] * len(tensor)
    np.testing.assert_array_equal(np.asarray(tensor, np.int16), VALUES.astype(np.int16), strict=True)
    assert repr(tensor) == f"<clconv.Tensor (2, 3, 4) float32 on {device.name}>"
    restored = pickle.loads(pickle.dumps(tensor[:, ::-1]))
    assert restored.device is device
    assert_same(restored, VALUES[:, ::-1])


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda t: t[2], IndexError, r"shape \(2, 3, 4\).*index 2"),
        (lambda t: t[0, 0, 0, 0], IndexError, "too many"),
        (lambda t: t[2**70], IndexError, "cannot index"),
        (lambda t: t[::0], IndexError, "zero"),
        (lambda t: t[[0, 1]], IndexError, "not list"),
        (lambda t: t[True], IndexError, "not bool"),
        (lambda t: t.transpose(0, 0, 1), ValueError, "cannot transpose"),
        (lambda t: t.reshape(5, -1), ValueError, "cannot reshape"),
        (lambda t: t.astype(complex), TypeError, "complex128 are not supported"),
        (lambda t: t.astype("f4,,"), TypeError, "not a NumPy type"),
        (lambda t: len(t[0, 0, 0]), TypeError, "no length"),
        (lambda t: np.asarray(t, copy=False), ValueError, "without a copy"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake(asarray(VALUES))
    assert isinstance(caught.value, clconv.Error)


def test_a_view_goes_to_pyopencl_and_back_without_a_copy(device):
    tensor = asarray(VALUES)
    array = tensor[1].to_pyopencl()
    array.set(-VALUES[1])
    assert_same(tensor, np.stack([VALUES[0], -VALUES[1]]))
    back = asarray(tensor[:, ::-1, 1:].to_pyopencl())
    assert back.device is device
    assert back._buffer is tensor._buffer
    assert_same(back, tensor.numpy()[:, ::-1, 1:])


def test_a_users_own_queue_and_arrays(device):
    from pyopencl.array import to_device

    context = cl.Context([device._handle])
    queue = cl.CommandQueue(context)
    array = to_device(queue, VALUES)
    tensor = asarray(array[1:, :, 1:3])
    array.set(2 * VALUES)
    assert_same(tensor, 2 * VALUES[1:, :, 1:3])
    assert tensor._layout.alignment == 4
    result = clconv.conv2d(array, np.ones((1, 2, 1, 1)))
    assert result.to_pyopencl().queue == queue
    assert_same(result, 2 * VALUES.sum(0, keepdims=True))
    with pytest.raises(ValueError, match="through another queue"):
        clconv.conv2d(array, asarray(np.ones((1, 2, 1, 1), np.float32)))
    with pytest.raises(ValueError, match="has no queue"):
        asarray(array.with_queue(None))
