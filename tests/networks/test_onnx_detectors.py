"""Whole detectors, and the patterns that exporters write for them, against onnxruntime."""

import math

import numpy as np
import pytest

from clconv import Error
from clconv.onnx import InferenceSession, runner
from clconv.runtime.device import compiler_of
from onnx_models import assert_alike, assert_matches, normal, parse, peer, serialized

pytestmark = pytest.mark.thorough


@pytest.fixture
def segments(monkeypatch):
    """The segment of each run of one, in order."""
    ran, run = [], runner.Segment.run
    monkeypatch.setattr(runner.Segment, "run", lambda self, *rest: ran.append(self) or run(self, *rest))
    return ran


def ints(*numbers):
    return np.array(numbers, np.int64)


#: Each cell of a grid gives a box around its own position, and scores for three classes.
DETECTOR = parse(
    """(float[1, 3, h, w] image) => (float[k, 4] boxes, float[k] scores, int64[k] labels) {
        stem = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, w1) features = Relu(stem)
        head = Conv(features, w2, bias)
        rows = Shape<start = 2, end = 3>(head) columns = Shape<start = 3>(head)
        ys = Slice(line, zero, rows) xs = Slice(line, zero, columns) down = Unsqueeze(ys, one)
        size = Shape<start = 2>(head) y = Expand(down, size) x = Expand(xs, size)
        y1 = Reshape(y, column) x1 = Reshape(x, column) centres = Concat<axis = -1>(y1, x1, y1, x1)
        flat = Reshape(head, by_channel) squashed = Sigmoid(flat) sides, chances = Split<axis = 1>(squashed, parts)
        reach = Transpose<perm = [0, 2, 1]>(sides) offsets = Mul(reach, signs) corners = Add(centres, offsets)
        kept = NonMaxSuppression(corners, chances, most, overlap, least)
        places = Gather<axis = 1>(kept, box) labels = Gather<axis = 1>(kept, label)
        all = Squeeze(corners, zero) boxes = Gather(all, places) scores = GatherND(chances, kept)
    }""",
    w1=normal(8, 3, 3, 3) / 5, w2=normal(7, 8, 1, 1) / 2, bias=np.float32([0, 0, 0, 0, -2, -2, -2]),
    line=np.arange(64, dtype=np.float32), zero=[0], one=[1], column=[1, -1, 1], by_channel=[1, 7, -1], parts=[4, 3],
    signs=np.float32([-4, -4, 4, 4]), most=[200], overlap=np.float32([0.45]), least=np.float32([0.3]), box=2, label=1,
)  # fmt: skip


def test_a_detector_at_several_sizes_and_with_no_box_left(segments, device):
    ours, theirs = InferenceSession(serialized(DETECTOR)), peer(DETECTOR)

    def count_in(image):
        found = ours.run(None, {"image": image})
        assert_alike(found, theirs.run(None, {"image": image}))
        return len(found[0])

    def width_for(count):
        """A GPU's vectors divide the length, so a count may need kernels of another width."""
        return math.gcd(count, 8) if device.kind == "gpu" else None

    first = [count_in(normal(1, 3, *size)) for size in ((32, 48), (44, 36))]
    assert min(first) > 20
    planned, counts = set(segments), []
    for seed in range(1, 6):
        builds, widths = compiler_of(device).builds, set(map(width_for, first + counts))
        counts.append(count_in(normal(1, 3, 44, 36, seed=seed)))
        assert compiler_of(device).builds == builds or width_for(counts[-1]) not in widths
    assert len(set(counts)) > 2
    assert min(count_in(normal(1, 3, *size)) for size in ((40, 40), (34, 50))) > 20
    assert set(segments) == planned
    assert count_in(np.zeros((1, 3, 44, 36), np.float32)) == 0


#: As in Mask R-CNN, each mask is resized to its box, cropped to the picture, and framed with zeros.
PASTING = parse(
    """(float[n, 1, 1, 6, 6] masks, float[n, 2] spans, float[0, 40, 9] none) => (float[n, 40, 9] y) {
        count = Shape<end = 1>(masks) trips = Squeeze(count) edges = Cast<to = 7>(spans)
        y = Loop(trips, yes, none) <body = b (int64 i, bool on, float[m, 40, 9] pasted) => (bool more, longer) {
            more = Identity(on) mask = Gather(masks, i) span = Gather(edges, i)
            top = Gather(span, zero) bottom = Gather(span, one) height = Sub(bottom, top)
            sizes = Concat<axis = 0>(one, one, height, width) resized = Resize<mode = "linear">(mask, , , sizes)
            pair = Concat<axis = 0>(top, zero) first = ReduceMax(pair) end = Min(bottom, limit)
            start = Sub(first, top) stop = Sub(end, top) plane = Squeeze(resized, zero)
            inside = Slice(plane, start, stop, one) columns = Shape<start = 2>(inside) rest = Sub(limit, end)
            upper = Concat<axis = 0>(one, first, columns) lower = Concat<axis = 0>(one, rest, columns)
            above = ConstantOfShape(upper) below = ConstantOfShape(lower)
            framed = Concat<axis = 1>(above, inside, below) longer = Concat<axis = 0>(pasted, framed)
        }>
    }""",
    yes=True, zero=[0], one=[1], width=[9], limit=[40],
)  # fmt: skip


def pasting_feed(*spans):
    return {
        "masks": normal(len(spans), 1, 1, 6, 6),
        "spans": np.float32(spans).reshape(-1, 2),
        "none": np.zeros((0, 40, 9), np.float32),
    }


def test_masks_are_pasted_with_one_cut_each_and_one_plan_for_all(segments):
    session = assert_matches(PASTING, *(pasting_feed(*[(3, 20), (7, 30), (5, 9)] * n) for n in (2, 3)))
    planned, feed = (
        set(segments),
        pasting_feed((0, 40), (1, 39), (-5, 12), (30, 50), (8, 14), (-9, 60), (2, 4)),
    )
    segments.clear()
    assert_alike(session.run(None, feed), peer(PASTING).run(None, feed))
    assert set(segments) <= planned
    assert len(segments) == 2 + 2 * len(feed["spans"])
    for feed in pasting_feed(), pasting_feed((39, 45)):
        assert_alike(session.run(None, feed), peer(PASTING).run(None, feed))


@pytest.mark.parametrize("last", [7, 8])
def test_a_border_of_computed_width(last):
    model = parse(
        f"""(float[n, 4] x, int64[a, 2] shapes) => (y) {{
            upper = Gather(shapes, zero) above = ConstantOfShape<value = float[1] {{7}}>(upper)
            lower = Gather(shapes, one) below = ConstantOfShape<value = float[1] {{{last}}}>(lower)
            y = Concat<axis = -2>(above, x, below)
        }}""",
        zero=0, one=1,
    )  # fmt: skip
    feeds = [{"x": normal(5, 4), "shapes": ints([a, 4], [b, 4])} for a, b in ((2, 3), (0, 6))]
    session = assert_matches(model, *feeds)
    for shapes in ints([-1, 4], [3, 4]), ints([2, 4], [3, 5]):
        with pytest.raises(Error, match=r"no array can have the shape|cannot concatenate"):
            session.run(None, {"x": normal(5, 4), "shapes": shapes})


@pytest.mark.parametrize(
    ("axis", "given", "expanded"),
    [(0, (5, 1, 1), (5, 3, 4)), (1, (2, 1), (6, 2, 4)), (0, (5, 1, 1), (5, 3, 2)), (0, (5, 1, 4), (5, 3, 4))],
)
def test_scatter_elements_by_expanded_indices(axis, given, expanded):
    """The first two move whole rows."""
    model = parse(
        f"""(float[a, b, c] x, int64[] few, float[d, e, f] updates) => (y) {{
            shape = Shape(updates) indices = Expand(few, shape)
            y = ScatterElements<axis = {axis}, reduction = "add">(x, indices, updates)
        }}""".replace("int64[]", f"int64[{', '.join('pqr'[: len(given)])}]")
    )
    few = np.random.default_rng(0).integers(-3, 3, given)
    assert_matches(model, {"x": normal(6, 3, 4), "few": few, "updates": normal(*expanded)})


@pytest.mark.parametrize(("axis", "fill"), [(1, 7), (0, 7), (1, 8)])
def test_two_paddings_by_computed_widths(axis, fill):
    """The first pair becomes one kernel."""
    model = parse(
        """(float[n, 9] x, int64[a, 2] widths) => (y) {
            first = Gather(widths, zero) second = Gather(widths, one)
            p = Pad(x, first, seven, rows) y = Pad(p, second, fill, axes)
        }""",
        18, zero=0, one=1, seven=np.float32(7), fill=np.float32(fill), rows=[0], axes=[axis],
    )  # fmt: skip
    widths = ints([2, 3], [4, 5]), ints([-2, 1], [3, -4]), ints([0, 0], [-1, -1])
    assert_matches(model, *({"x": normal(8, 9), "widths": w} for w in widths))
