"""The shortcuts that a small model takes on a CPU once it has run a few times."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clconv
from clconv.graph import program, staging
from clconv.onnx import InferenceSession
from clconv.runtime import blocking
from clconv.runtime.device import works_in_host_arrays
from onnx_models import assert_alike, normal, parse, serialized

#: Two launches, with working memory between them.
MODEL = parse(
    """(float[n, 16] x, float[16] z) => (y, total) {
        product = MatMul(x, weight)
        total = ReduceSum<keepdims = 0>(product, axes)
        y = Add(x, z)
    }""",
    weight=(WEIGHT := normal(16, 16)),
    axes=np.int64([1]),
)


@pytest.fixture(autouse=True)
def every_run_is_short(monkeypatch, cpu):
    if not works_in_host_arrays(cpu):
        pytest.skip("needs Intel's CPU runtime or PoCL")
    monkeypatch.setattr(program, "_SHORT_SECONDS", np.inf)


def feed_of(seed, rows=16):
    return {"x": normal(rows, 16, seed=seed), "z": normal(16, seed=seed + 1)}


def check(session, feed):
    outputs = session.run(None, feed)
    x, z = (np.asarray(feed[name], np.float32) for name in "xz")
    assert_alike([np.asarray(y) for y in outputs], [x + z, (x @ WEIGHT).sum(1)])
    return outputs


@pytest.fixture
def session(cpu):
    session = InferenceSession(serialized(MODEL), device=cpu)
    for seed in range(4):
        check(session, feed_of(seed))
    assert session._last_call
    return session


@pytest.mark.kernels
def test_every_way_to_launch_gives_the_same_bits_in_arrays_of_their_own(session, monkeypatch, cpu):
    monkeypatch.setattr(blocking, "_UNTIMED_RUNS", 2)
    monkeypatch.setattr(session, "_checked", None)
    results = [check(session, feed_of(seed)) for seed in range(30)]
    monkeypatch.setattr(program, "_SHORT_SECONDS", 0)
    plain = InferenceSession(serialized(MODEL), device=cpu)
    for seed, outputs in enumerate(results):
        assert all(map(np.array_equal, outputs, plain.run(None, feed_of(seed))))
    assert not plain._last_call


@pytest.mark.kernels
def test_other_calls_in_between(session):
    """They bind other memory to the same kernels, leave work in the queue, or make the working memory grow."""
    for seed in range(0, 24, 2):
        tensors = {name: clconv.asarray(x, device=session.device) for name, x in feed_of(seed).items()}
        pending = session.run(["total"] if seed % 4 else None, tensors)[-1]
        check(session, feed_of(seed + 50))
        assert_alike([pending.numpy()], [(feed_of(seed)["x"] @ WEIGHT).sum(1)])
        check(session, feed_of(seed, 24 + 4 * seed))
        check(session, feed_of(seed + 70))
    session.profile(feed_of(0))
    check(pickle.loads(pickle.dumps(session)), feed_of(1))
    check(session, feed_of(2))


def test_a_call_that_differs_is_checked(session):
    x, z = feed_of(0).values()
    check(session, {"x": x[::-1], "z": z.tolist()})
    check(session, {"z": z, "x": x.astype(">f4")})
    names = ["y"]
    for _ in range(5):
        assert_alike(session.run(names, feed_of(0)), [x + z])
    names[0] = "total"
    assert session.run(names, feed_of(0))[0].shape == (16,)
    check(session, feed_of(0))
    for feed, message in [
        ({"x": x}, "'z' is missing"),
        ({"x": x, "w": z}, "no input named 'w'"),
        ({"x": x, "z": z, "w": z}, "no input named 'w'"),
        ({"x": x, "z": z.view(np.int32)}, "is int32"),
        ({"x": x, "z": z[:1]}, r"has shape \[1\]"),
        ([x, z], "must be a dict"),
    ]:
        with pytest.raises(clconv.Error, match=message):
            session.run(None, feed)


def test_inputs_that_decide_shapes_and_random_numbers_are_not_repeated(cpu):
    reshaping = parse("(float[32] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    session, shape = InferenceSession(serialized(reshaping), device=cpu), np.int64([2, 16])
    for rows in *[2] * 5, 4:
        shape[:] = rows, 32 // rows
        assert_alike(session.run(None, {"x": normal(32), "shape": shape}), [normal(32).reshape(shape)])
    session = InferenceSession(
        serialized(parse("(float[32] x) => (y) { y = RandomUniformLike(x) }")), device=cpu
    )
    assert len({session.run(None, {"x": normal(32)})[0].tobytes() for _ in range(8)}) == 8


def test_threads_share_it(session):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check(session, feed_of(seed)), range(200)))


def test_a_driver_that_copies_borrowed_arrays_keeps_the_plain_way(monkeypatch, cpu):
    scope = staging.TransferScope
    monkeypatch.setattr(staging, "TransferScope", lambda device: scope(device, may_borrow=False))
    session = InferenceSession(serialized(MODEL), device=cpu)
    with pytest.warns(UserWarning, match="shortcut for such networks gave other results") as caught:
        [check(session, feed_of(seed)) for seed in range(8)]
    assert (len(caught), session._last_call) == (1, None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error(session):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            session.run(None, feed_of(0))
        except clconv.Error as error:
            os._exit(0 if "forked" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
