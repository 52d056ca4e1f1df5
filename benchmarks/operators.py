"""Single operators of detection and audio against onnxruntime's CPU provider, from NumPy arrays to NumPy arrays.

python benchmarks/operators.py [WORD ...]    only the cases whose names hold one of the words
"""

import sys

import numpy as np
import onnx
import onnxruntime

import clconv.onnx
from timing import wall_seconds

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def boxes(count, side):
    """Boxes of 16 to 200 pixels in a square image."""
    corners = RNG.uniform(0, side, (count, 2))
    return np.hstack([corners, corners + RNG.uniform(16, 200, (count, 2))]).astype(np.float32)


def suppression(count, classes, threshold, most=2**63 - 1):
    """Scores are such that a threshold of 1/4 leaves one in 70."""
    scores = RNG.random((1, classes, count), np.float32) ** 100
    inputs = [boxes(count, 640)[None], scores, most, np.float32(0.5), np.float32(threshold)]
    return "NonMaxSuppression", inputs, 2, {}


def roi_align(count, bins):
    inputs = [normal(1, 256, 100, 152), boxes(count, 600), np.zeros(count, np.int64)]
    attributes = {"output_height": bins, "output_width": bins, "sampling_ratio": 2, "spatial_scale": 1 / 8}
    return "RoiAlign", inputs, 3, attributes


def top_k(count, k):
    return "TopK", [normal(1, count), [k]], 1, {}


def grid_sample(channels, side, mode):
    line = np.linspace(-1, 1, side, dtype=np.float32)
    grid = np.stack(np.meshgrid(line, line), -1) + normal(1, side, side, 2) * (4 / side)
    return "GridSample", [normal(1, channels, side, side), grid], 2, {"mode": mode}


def deform_conv(channels, side):
    inputs = [normal(1, channels, side, side), normal(channels, channels, 3, 3), normal(1, 18, side, side)]
    return "DeformConv", inputs, 1, {"pads": [1] * 4}


def stft(samples, length, step):
    return "STFT", [normal(1, samples, 1), step, np.hanning(length).astype(np.float32)], 1, {}


CASES = {
    "NMS, 8,400 × 80, threshold": lambda: suppression(8400, 80, 0.25),
    "NMS, 100,000 × 80, threshold": lambda: suppression(100_000, 80, 0.25),
    "NMS, 100,000 × 80, best 100": lambda: suppression(100_000, 80, -1, 100),
    "NMS, 8,400 × 1, all": lambda: suppression(8400, 1, -1),
    "NMS, 8,400 × 8, all": lambda: suppression(8400, 8, -1),
    "NMS, 100,000 × 1, all": lambda: suppression(100_000, 1, -1),
    "TopK, 1,000 of 200,000": lambda: top_k(200_000, 1000),
    "RoiAlign, 1,000 of 7 × 7": lambda: roi_align(1000, 7),
    "RoiAlign, 100 of 14 × 14": lambda: roi_align(100, 14),
    "GridSample, 3 × 512², linear": lambda: grid_sample(3, 512, "linear"),
    "GridSample, 3 × 512², nearest": lambda: grid_sample(3, 512, "nearest"),
    "GridSample, 64 × 128², linear": lambda: grid_sample(64, 128, "linear"),
    "GridSample, 64 × 128², cubic": lambda: grid_sample(64, 128, "cubic"),
    "DeformConv, 128 × 64²": lambda: deform_conv(128, 64),
    "STFT, 30 s by 400": lambda: stft(480_000, 400, 160),
    "STFT, 30 s by 1,024": lambda: stft(480_000, 1024, 256),
}


def measure(operator, inputs, fed, attributes):
    """The first `fed` inputs are the model's, and the others are its weights."""
    helper, arrays = onnx.helper, {f"x{index}": np.asarray(x) for index, x in enumerate(inputs)}
    feed = dict(list(arrays.items())[:fed])
    outputs = ["y", "indices"] if operator == "TopK" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(operator, list(arrays), outputs, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feed],
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10
    ).SerializeToString()
    sessions = clconv.onnx.InferenceSession(model), onnxruntime.InferenceSession(model)
    [ours], [theirs] = (session.run(None, feed) for session in sessions)
    tolerance = 1e-3 * theirs.std() if theirs.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    return [wall_seconds(lambda s=session: s.run(None, feed), batches=3) for session in sessions]


if __name__ == "__main__":
    print(f"{clconv.device().name:32}{'clconv':>10}{'onnxruntime':>13}  (ms)")
    for name, case in CASES.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            ours, theirs = measure(*case())
            print(f"{name:32}{ours * 1e3:10.2f}{theirs * 1e3:13.2f}{theirs / ours:8.1f}×", flush=True)
