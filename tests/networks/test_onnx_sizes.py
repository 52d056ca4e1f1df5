"""Models without cuts at one size after another, against onnxruntime."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import clconv
from clconv.graph import choosing
from clconv.onnx import InferenceSession, free_axes, programs
from clconv.planning import planner, ranking
from clconv.runtime.compiler import Compiler
from onnx_models import assert_alike, assert_matches, normal, parse, peer, serialized

#: A convolution, a mean whose count changes, and a grid that is computed from the shape, as a detector's anchors are.
NETWORK = parse(
    """(float[n, 8, h, w] x) => (pooled, placed) {
        features = Conv<pads = [1, 1, 1, 1]>(x, weight)
        pooled = GlobalAveragePool(features)
        lengths = Shape<start = 2>(x)
        count = ReduceProd<keepdims = 0>(lengths)
        places = Range(zero, count, one)
        numbers = Cast<to = 1>(places)
        grid = Reshape(numbers, lengths)
        placed = Mul(x, grid)
    }""",
    weight=normal(8, 8, 3, 3),
    zero=np.int64(0),
    one=np.int64(1),
)
NEGATION = parse("(float[n] x) => (y) { y = Neg(x) }")


def picture(height, width, batch=1):
    return {"x": normal(batch, 8, height, width)}


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """Whether each graph that was translated had symbols. A failure with symbols raises."""
    made, translator = [], programs.Translator
    monkeypatch.setattr(
        programs, "Translator", lambda g, *rest: made.append(bool(g.symbols)) or translator(g, *rest)
    )
    monkeypatch.setattr(free_axes, "suppress", lambda *kinds: nullcontext())
    return made


@pytest.mark.kernels
def test_new_sizes_share_one_plan_and_the_first_sizes_kernels(built, monkeypatch, cpu):
    session, expected = assert_matches(NETWORK, picture(40, 40), device=cpu), peer(NETWORK)
    monkeypatch.setattr(Compiler, "_load_or_build", None)
    monkeypatch.setattr(ranking, "choices", None)
    for size in (48, 48), (33, 70), (65, 24), (40, 40), (70, 71), (33, 70):
        assert_alike(session.run(None, picture(*size)), expected.run(None, picture(*size)))
    assert built == [False, True]


@pytest.mark.parametrize("margin", [np.inf, -1])
def test_a_size_that_recurs_gets_its_own_program_and_keeps_kernels_that_are_fast(built, monkeypatch, margin):
    session, feed = assert_matches(NETWORK, picture(40, 40), picture(48, 48)), picture(36, 52)
    chosen, choose = [], choosing.Chooser._as_before
    monkeypatch.setattr(choosing, "_CARRIED_MARGIN", margin)
    monkeypatch.setattr(choosing.Chooser, "_as_before", lambda *given: chosen.append(1) or choose(*given))
    first, *later = (session.run(None, feed) for _ in range(5))
    assert built == [False, True, False]
    assert bool(chosen) == (margin < 0)
    for outputs in later:
        assert_alike(outputs, peer(NETWORK).run(None, feed))
        assert margin < 0 or all(map(np.array_equal, outputs, first))


def test_a_tuned_layer_is_not_carried_over(monkeypatch):
    session, asked, choice_for = (
        assert_matches(NETWORK, picture(40, 40), picture(44, 52)),
        [],
        planner.choice_for,
    )
    monkeypatch.setattr(planner, "goes_by_estimates", lambda *_: False)
    monkeypatch.setattr(planner, "choice_for", lambda *given: asked.append(given[0]) or choice_for(*given))
    assert session.profile(picture(44, 52))
    assert [problem.out_size for problem in asked] == [(44, 52)]


@pytest.mark.thorough
def test_same_padding_follows_the_size(built):
    """With a stride it depends on whether a length is odd, and with these taps it may be none at all."""
    model = parse(
        """(float[n, 8, h, w] x) => (y) {
            features = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, weight)
            y = MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [3, 3], strides = [2, 2]>(features)
        }""",
        weight=normal(8, 8, 2, 2),
    )
    assert_matches(model, *(picture(*size) for size in [(41, 41), (45, 43), (40, 48), (42, 47), (39, 50)]))
    assert built == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_resized_plans_move_their_views_and_scratch(built, each_kind):
    """Each phase of a transposed convolution starts at an offset that depends on the width."""
    model = parse(
        "(float[n, 8, h, w] x) => (y) { y = ConvTranspose<strides = [2, 2]>(x, weight) }",
        weight=normal(8, 8, 3, 3),
    )
    assert_matches(model, *(picture(20 + step, 36 - 2 * step) for step in range(9)), device=each_kind)
    assert built == [False, True]


def test_many_sizes_in_turn_stay_with_the_plan(built):
    session = InferenceSession(serialized(NEGATION))
    for length in [*range(64, 64 + 8 * 40, 8)] * 4:
        np.testing.assert_array_equal(session.run(None, {"x": normal(length)})[0], -normal(length))
    assert built == [False, True]


def test_lengths_of_one_and_none_tensors_and_threads():
    session = assert_matches(NEGATION, *({"x": normal(n)} for n in (64, 0, 72, 1, 80, 0)))

    def check(length):
        x = normal(length)
        [y] = session.run(None, {"x": clconv.asarray(x) if length % 16 else x})
        assert isinstance(y, clconv.Tensor) == bool(length % 16)
        np.testing.assert_array_equal(np.asarray(y), -x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*range(64, 200, 8)] * 8))


def test_inputs_whose_lengths_were_equal_and_then_are_not(monkeypatch):
    monkeypatch.undo()
    model = parse("(float[a] x, float[b] z) => (y) { y = Add(x, z) }")
    feeds = ({"x": normal(a), "z": normal(b, seed=1)} for a, b in [(64, 64), (72, 72), (80, 1), (88, 88)])
    session = assert_matches(model, *feeds)
    with pytest.raises(clconv.Error, match=r"Add node .* float32\[80\], float32\[72\]"):
        session.run(None, {"x": normal(80), "z": normal(72)})
    assert_alike(session.run(None, {"x": normal(96), "z": normal(96)}), [2 * normal(96)])


def test_a_model_that_pins_its_lengths_is_soon_planned_only_with_plain_numbers(built, monkeypatch):
    add = programs.Graph.output
    monkeypatch.setattr(programs.Graph, "output", lambda g, y: add(g, y) or int(y.shape[0]))
    assert_matches(NEGATION, *({"x": normal(n)} for n in range(64, 64 + 8 * 15, 8)))
    assert (built.count(True), built.count(False)) == (5, 10)


@pytest.mark.thorough
def test_new_sizes_and_batches_with_a_gpus_kernels(built, gpu):
    feeds = picture(16, 16, 2), picture(24, 20, 2), picture(20, 28, 3), *[picture(12, 24, 4)] * 4
    assert_matches(NETWORK, *feeds, device=gpu)
    assert built == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "shapes"),
    [
        (
            "ch_PP-OCRv4_det_infer.onnx",
            [(1, 3, 32 * h, 32 * w) for h, w in [(8, 8), (9, 12), (13, 7), (6, 10)]],
        ),
        ("ch_PP-OCRv4_rec_infer.onnx", [(n, 3, 48, w) for n, w in [(2, 320), (2, 333), (3, 401), (2, 207)]]),
    ],
)
def test_real_models_serve_their_sizes_from_one_plan(built, real_data, file, shapes):
    session, expected = InferenceSession(path := real_data / "onnx" / file), peer(onnx.load(path))
    for shape in shapes:
        feed = {"x": normal(*shape)}
        np.testing.assert_allclose(session.run(None, feed)[0], expected.run(None, feed)[0], atol=1e-4)
    assert built == [False, True]
