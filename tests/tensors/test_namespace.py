"""The creation, manipulation and data type functions. Each case runs on NumPy too, which has the same names."""

import numpy as np
import pytest

import clconv
from clconv import array_api as xp
from clconv.runtime.call import overlaps
from tensors import assert_matches, strided

X = np.arange(2 * 3 * 16, dtype=np.float32).reshape(2, 3, 16)

VIEWS = {
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[:, :1], (4, 2, 5, 16)),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[0, 0], x[:, :, :1]),
    "expand_dims": lambda xp, x: xp.expand_dims(x, axis=-2),
    "flip": lambda xp, x: (xp.flip(x), xp.flip(x, axis=(0, -1))),
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, 1), (2, 0)),
    "permute_dims": lambda xp, x: (xp.permute_dims(x, (1, 0, 2)), x.mT),
    "reshape": lambda xp, x: xp.reshape(x, (2, 3, 4, -1), copy=False),
    "squeeze": lambda xp, x: xp.squeeze(x[:1, :1], axis=1),
    "unstack": lambda xp, x: xp.unstack(x, axis=1),
    "asarray": lambda xp, x: (xp.asarray(x, copy=False), xp.astype(x, xp.float32, copy=False)),
}
USUAL_COPIES = {
    "concat": lambda xp, x: (xp.concat([x, x[:, :1]], axis=1), xp.concat((x, x[0]), axis=None)),
    "stack": lambda xp, x: xp.stack([x, xp.astype(x, xp.uint8)], axis=1),
    "full": lambda xp, x: (xp.zeros_like(x), xp.ones((2, 8), dtype=xp.float32), xp.full_like(x, 2.5)),
    "arange": lambda xp, x: (xp.arange(5), xp.arange(1, 2, 0.25, dtype=xp.float32), xp.linspace(0, 1, 7)),
    "asarray": lambda xp, x: (xp.asarray(x, copy=True), xp.asarray([2**63 + 1, 1], dtype=xp.uint64)),
    "from_dlpack": lambda xp, x: xp.from_dlpack(X.copy()),
    "eye": lambda xp, x: xp.eye(3, 9, k=2),
}
COPIES = {
    "default types": lambda xp, x: (xp.zeros(3), xp.full((), 7), xp.full(2, True), xp.ones_like(x, dtype=xp.int8)),
    "diff": lambda xp, x: (xp.diff(x * x, n=2), xp.diff(x, axis=1, prepend=0, append=x), xp.diff(x > 20)),
    "empty": lambda xp, x: (xp.empty((0, 2)), xp.empty_like(x[:0]), xp.concat([x[:0], x[:0]]), x[:0] + 1),
    "meshgrid": lambda xp, x: xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
    "meshgrid ij": lambda xp, x: xp.meshgrid(x[0, 0], x[:, 0, 0], indexing="ij"),
    "repeat": lambda xp, x: (xp.repeat(x, 2, axis=1), xp.repeat(x, 3), xp.repeat(x, xp.asarray([2, 0, 1]), axis=1)),
    "roll": lambda xp, x: (xp.roll(x, 5), xp.roll(x, (1, -19), axis=(1, 2)), xp.roll(x, 2, axis=(0, 1))),
    "take": lambda xp, x: (xp.take(x, xp.asarray([2, -3]), axis=1), xp.take(x, xp.asarray([[95], [0]]))),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argmin(x % 7, axis=2, keepdims=True), axis=2),
    "tile": lambda xp, x: (xp.tile(x, (2, 1)), xp.tile(x[0], (2, 0, 3)), xp.tile(x[0, 0], (2, 3))),
    "triangles": lambda xp, x: (xp.tril(x, k=1), xp.triu(x, k=-1)),
    "where": lambda xp, x: (xp.where(x > 9, 1, 0), xp.where(x % 2, x, 0.5)),
}  # fmt: skip


def check(case, tensor, *, is_view):
    results = (case(namespace, x) for namespace, x in ((xp, tensor), (np, X)))
    for found, expected in zip(*(r if isinstance(r, list | tuple) else [r] for r in results), strict=True):
        assert_matches(found, expected)
        assert overlaps(found, tensor) == is_view


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    check(VIEWS[name], clconv.asarray(X), is_view=True)


@pytest.mark.thorough
@pytest.mark.parametrize("name", USUAL_COPIES)
def test_usual_copies(name):
    check(USUAL_COPIES[name], clconv.asarray(X), is_view=False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("case", [*USUAL_COPIES.values(), *COPIES.values()], ids=[*USUAL_COPIES, *COPIES])
def test_copies_of_a_view(case, each_kind, monkeypatch):
    monkeypatch.setattr("clconv.runtime.device._first_usable", lambda _: each_kind)
    check(case, strided(X, np.random.default_rng(1)), is_view=False)


def test_a_result_keeps_its_operands_order_in_memory():
    tensor = clconv.asarray(X).transpose(2, 0, 1)
    assert (2 - tensor).strides == xp.empty_like(tensor).strides == tensor.strides


def test_the_data_type_functions():
    tensor = clconv.asarray(X)
    assert xp.result_type(tensor, 1.5, xp.int16) == xp.float32
    assert (xp.can_cast(xp.uint8, xp.int16), xp.can_cast(tensor, xp.float16)) == (True, False)
    assert (xp.finfo(tensor).eps, xp.finfo("bfloat16").eps, xp.iinfo(xp.int8).min) == (2**-23, 2**-7, -128)
    assert (xp.isdtype(tensor.dtype, ("bool", "real floating")), xp.isdtype(xp.bool, "integral")) == (
        True,
        False,
    )
