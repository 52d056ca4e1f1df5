"""torchvision's exported detectors against onnxruntime's CPU provider. It needs torchvision.

python benchmarks/detectors.py [NAME ...]

Every run gets a picture that the session has not seen, so any planning for a new count of boxes is timed too.
"""

import sys
import time

import onnxruntime

import clconv.onnx
from exported_detectors import DETECTORS, assert_same_detections, exported, picture

SIZE, WARM_UP, TIMED = (480, 640), 2, 5


def measure(session):
    """The mean time of a run, and each timed run's outputs by name."""
    names = [output.name for output in session.get_outputs()]
    feeds = [{"image": picture(*SIZE, seed)} for seed in range(WARM_UP + TIMED)]
    for feed in feeds[:WARM_UP]:
        session.run(names, feed)
    start = time.perf_counter()
    results = [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds[WARM_UP:]]
    return (time.perf_counter() - start) / TIMED, results


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    print(f"{clconv.device().name:32}{'clconv':>10}{'onnxruntime':>13}  (ms)")
    for name in sys.argv[1:] or DETECTORS:
        model = exported(name)
        ours, found = measure(clconv.onnx.InferenceSession(model))
        theirs, expected = measure(onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]))
        for pair in zip(found, expected, strict=True):
            assert_same_detections(*pair)
        print(f"{name:32}{ours * 1e3:10.1f}{theirs * 1e3:13.1f}{theirs / ours:8.1f}×", flush=True)
