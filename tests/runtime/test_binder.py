"""The binder, and the transfer scope that borrows host memory for it."""

import numpy as np
import pytest

import clconv
from clconv.core.recipe import Launch, Operand, Scratch, Table
from clconv.runtime.binder import Binder, BufferSlot, Fixed, TensorSlot
from clconv.runtime.device import restricted
from clconv.runtime.tensor import buffer_of, host_empty
from clconv.runtime.transfer_scope import TransferScope

FLOAT32 = np.dtype(np.float32)
SOURCE = """
kernel void add(global float *y, long y_offset, global float *a, long a_offset, global float *b, global int *unused) {
    y[y_offset] = a[a_offset] + b[0];
}
"""


class Recording:
    """Stands in for a kernel, and lists the indices of the arguments that are set."""

    def __init__(self, kernel, indices):
        self._kernel, self._indices = kernel, indices

    def __getattr__(self, name):
        def set_argument(index, value):
            self._indices.append(index)
            getattr(self._kernel, name)(index, value)

        return set_argument if "set_arg" in name else getattr(self._kernel, name)


def test_each_kind_of_binding_is_set_no_more_often_than_it_changes(device, monkeypatch):
    monkeypatch.setattr(device._backend, "job", lambda launches: None)  # a team keeps the arguments itself
    y, a, b = (clconv.asarray(values, FLOAT32, device=device) for values in ([0] * 5, [1, 2, 3], [10]))
    bindings = {"y": TensorSlot("y", 1), "a": Fixed(buffer_of(a), 2), "b": BufferSlot(0)}
    launch = Launch(
        SOURCE, "add", (Operand("y", shift=1), Operand("a"), Scratch("b", 4), Table(b"")), (1,), (1,)
    )
    program, indices = device._backend.compiler.program(SOURCE), []
    make = program.kernel
    monkeypatch.setattr(program, "kernel", lambda name: Recording(make(name), indices))
    binder = Binder([(launch, lambda argument: bindings[argument.name])], device)
    for tensor, buffers, expected in (y, [buffer_of(b)], [0, 1, 4]), (y, None, [0]), (y[2:], None, [0, 1]):
        indices.clear()
        binder.bind({"y": tensor}, buffers)
        binder.enqueue()
        assert indices == expected
    assert y.numpy().tolist() == [0, 0, 13, 0, 13]


@pytest.mark.parametrize(
    ("shares", "start", "alignment", "is_borrowed"),
    [(True, 0, 16, True), (True, 1, 1, True), (True, 1, 16, False), (False, 0, 1, False)],
)
def test_a_scope_borrows_what_it_can_and_copies_the_rest(cpu, shares, start, alignment, is_borrowed):
    variant = restricted(cpu)
    variant._backend.shares_host_memory = shares  # without it, transfers go through pinned memory as on a GPU
    array = host_empty((9,), FLOAT32)[start : start + 8]
    array[:] = range(8)
    with TransferScope(variant) as scope:
        tensor = scope.send(array, FLOAT32, alignment)
        assert (getattr(buffer_of(tensor), "hostbuf", None) is not None) == is_borrowed
        np.testing.assert_array_equal(scope.fetch([tensor.copy()])[0], array)
