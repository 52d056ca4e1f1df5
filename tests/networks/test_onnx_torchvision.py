"""torchvision's exported detectors, with seeded weights, against onnxruntime."""

import importlib

import numpy as np
import onnxruntime
import pytest

from clconv.onnx import InferenceSession

pytestmark = pytest.mark.slow

SIZES = (150, 200), (180, 140), (133, 190)
#: Where two scores, or an overlap and its threshold, differ only by rounding, either box may be kept. A corner that
#: lies on a whole number moves its mask by a pixel. So this share of the detections may differ.
NEAR_TIES = 0.1


@pytest.fixture(scope="module")
def detectors():
    pytest.importorskip("torchvision")
    return importlib.import_module("exported_detectors")


def assert_same_detections(ours, theirs):
    """Each is a dict of outputs. Detections are paired by their boxes, since near ties may change their order."""
    count = len(theirs["boxes"])
    assert count >= 20
    assert abs(len(ours["boxes"]) - count) <= NEAR_TIES * count
    assert (np.diff(ours["scores"]) <= 0).all()
    distances = np.abs(theirs["boxes"][:, None] - ours["boxes"]).max(2)
    pairs = np.where(theirs["labels"][:, None] == ours["labels"], distances, np.inf).argmin(1)
    agree = np.ones(count, bool)
    for name, expected in theirs.items():
        found = ours[name][pairs]
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        agree &= np.abs(found - expected).reshape(count, -1).max(1) < (0.02 if name == "boxes" else 1e-3)
    assert agree.mean() >= 1 - NEAR_TIES


def assert_detects_alike(detectors, name, device):
    model, options = detectors.exported(name), onnxruntime.SessionOptions()
    options.log_severity_level = 4
    sessions = (
        InferenceSession(model, device=device),
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]),
    )
    names = [output.name for output in sessions[1].get_outputs()]
    for size in SIZES:
        feed = {"image": detectors.picture(*size)}
        assert_same_detections(*(dict(zip(names, s.run(names, feed), strict=True)) for s in sessions))


def test_mask_rcnn(detectors, device):
    assert_detects_alike(detectors, "mask_rcnn", device)


def test_a_small_mask_rcnn_with_a_gpus_kernels(detectors, gpu):
    assert_detects_alike(detectors, "small_mask_rcnn", gpu)


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "ssdlite"])
def test_other_detectors(detectors, device, name):
    assert_detects_alike(detectors, name, device)
