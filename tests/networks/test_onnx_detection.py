"""NonMaxSuppression against onnxruntime: the same boxes, in the same order."""

import numpy as np
import pytest

from clconv import Error
from clconv.core.errors import UnsupportedError
from clconv.graph.ops.boxes import Suppress
from clconv.onnx import InferenceSession
from clconv.runtime.device import restricted
from graphs import TINY, on_each_kind, run, steps
from onnx_models import assert_matches, one_node, parse, peer, serialized

ALL = 2**63 - 1


def detections(rng, images, classes, count, *, is_whole, side=60):
    """Corners in either order. Whole numbers give equal scores, empty boxes, and overlaps exactly on a threshold."""
    corners = rng.uniform(0, side, (images, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(-12, 12, corners.shape)], -1)
    scores = 3 * rng.standard_normal((images, classes, count))
    return [np.float32(np.rint(x) if is_whole else x) for x in (boxes, scores)]


def suppression(boxes, scores, most=ALL, overlap=0.5, threshold=None, fed=2, **options):
    numbers = [most, np.float32(overlap), *[np.float32(threshold)] * (threshold is not None)]
    return one_node("NonMaxSuppression", [boxes, scores, *numbers], fed=fed, **options)


def suppress(chunks):
    """All of one image's boxes, with a threshold of 1/4 for overlaps and none for scores."""

    def build(g, boxes, scores):
        numbers = {"most": np.int64(ALL), "overlap": np.float32(0.25), "threshold": np.float32(0)}
        results = {"kept": (scores.shape, np.int32), "counts": (scores.shape[:2], np.int32)}
        return g.add_many(
            Suppress(False, False, chunks), {"boxes": boxes, "scores": scores, **numbers}, results
        )

    return build


@on_each_kind
@pytest.mark.parametrize(
    ("count", "chunks", "threads"),
    [pytest.param(140, 2, 64, marks=[*TINY, pytest.mark.thorough]), (1500, 1, 256), (1500, 4, 256)],
)
def test_chunks_change_nothing(each_kind, kind, count, chunks, threads):
    """Each chunk has several tiles."""
    boxes, scores = detections(np.random.default_rng(0), 1, 2, count, is_whole=True, side=count**0.5 * 3)
    device = restricted(each_kind, kind="gpu", max_group=threads) if kind == "gpu" else each_kind
    kept, counts = run(device, suppress(chunks), boxes, scores)
    model, feed = suppression(boxes, scores, overlap=0.25)
    found = [[0, row, box] for row in range(2) for box in kept[0, row, : counts[0, row]]]
    assert found == peer(model).run(None, feed)[0].tolist()


@on_each_kind
@pytest.mark.kernels
@pytest.mark.thorough
def test_random_boxes_and_limits(each_kind):
    rng = np.random.default_rng(1)
    for _ in range(24):
        shape = rng.integers(1, 3), rng.integers(1, 6), rng.choice([1, 15, 64, 257, 1100, 2500])
        model, feed = suppression(
            *detections(rng, *shape, is_whole=rng.random() < 0.6),
            most=int(rng.choice([1, 7, 300, ALL])), overlap=rng.choice([0, 0.2, 1 / 3, 0.5, 1]),
            threshold=rng.choice([None, -1, 0, 4]), fed=int(rng.choice([2, 4])), center_point_box=int(rng.integers(2)),
        )  # fmt: skip
        assert_matches(model, feed, device=each_kind)


@on_each_kind
def test_a_chain_in_which_each_box_suppresses_the_next(each_kind):
    """It is the worst case for a GPU's rounds."""
    boxes = np.float32([[[0, start, 1, start + 10] for start in range(0, 1800, 3)]])
    session = assert_matches(
        *(case := suppression(boxes, np.zeros((1, 1, 600), np.float32))), device=each_kind
    )
    assert session.run(None, case[1])[0][:, 2].tolist() == list(range(0, 600, 2))


@on_each_kind
def test_numbers_that_are_not_finite(each_kind):
    boxes, scores = detections(np.random.default_rng(2), 1, 2, 90, is_whole=True, side=15)
    boxes[0, :12].flat[::5] = np.resize([np.nan, np.inf, -np.inf, 3e38, -3e38], 10)
    scores[0, :, ::7] = np.resize([np.nan, np.inf, -np.inf, -0.0], 13)
    assert_matches(*suppression(boxes, scores, threshold=-np.inf), device=each_kind)


def test_no_box_is_left():
    boxes, scores = detections(np.random.default_rng(3), 1, 2, 9, is_whole=False)
    for model, feed in (
        suppression(boxes, scores, threshold=100),
        suppression(boxes, scores, most=-1, fed=3),
        suppression(boxes[:, :0], scores[..., :0]),
        one_node("NonMaxSuppression", [boxes, scores], opset=10, fed=2),
    ):
        assert assert_matches(model, feed).run(None, feed)[0].shape == (0, 3)


@pytest.mark.thorough
def test_a_detectors_head_with_any_number_of_boxes():
    model = parse(
        """(float[1, n, 7] x) => (float[k, 4] y) {
            boxes, logits = Split<axis = -1>(x, sizes)
            scores = Transpose<perm = [0, 2, 1]>(logits)
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            places = Gather<axis = 1>(kept, last)
            all = Squeeze(boxes, first)
            y = Gather(all, places)
        }""",
        sizes=[4, 3], most=[50], overlap=np.float32([0.4]), least=np.float32([1]), last=2, first=[0],
    )  # fmt: skip
    rng = np.random.default_rng(4)
    drawn = (detections(rng, 1, 3, count, is_whole=False) for count in (300, 20, 301))
    assert_matches(model, *({"x": np.concatenate([b, s.transpose(0, 2, 1)], -1)} for b, s in drawn))


@on_each_kind
@pytest.mark.slow
def test_many_boxes(each_kind):
    rng = np.random.default_rng(5)
    assert_matches(
        *suppression(*detections(rng, 1, 80, 100_000, is_whole=False), threshold=8), device=each_kind
    )
    assert_matches(*suppression(*detections(rng, 1, 1, 30_000, is_whole=True, side=150)), device=each_kind)


@on_each_kind
def test_no_count_is_compiled_in(each_kind):
    shapes = (1, 1, 5), (2, 80, 8400), (1, 3, 100_000)
    arrays = (
        [np.zeros((n, count, 4), np.float32), np.zeros((n, c, count), np.float32)] for n, c, count in shapes
    )
    assert (
        len({text for pair in arrays for text in steps(each_kind, suppress(None), *pair)[0].recipe.sources})
        == 1
    )


def test_bad_input():
    boxes, scores = detections(np.random.default_rng(6), 1, 2, 9, is_whole=False)
    for options, message in (
        ({"overlap": 1.5}, "iou_threshold=1.5"),
        ({"most": [1, 2]}, "not one number"),
        ({"center_point_box": 2}, "center_point_box=2"),
    ):
        with pytest.raises(UnsupportedError, match=message):
            InferenceSession(serialized(suppression(boxes, scores, **options)[0]))
    model, feed = suppression(boxes, scores[..., 1:])
    with pytest.raises(Error, match=r"needs boxes \(images, count, 4\)"):
        InferenceSession(serialized(model)).run(None, feed)
