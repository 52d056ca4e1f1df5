"""torchvision's exported detectors, with seeded weights, against onnxruntime."""

import importlib

import onnxruntime
import pytest

from clconv.onnx import InferenceSession

pytestmark = pytest.mark.slow

SIZES = (150, 200), (180, 140), (133, 190)


@pytest.fixture(scope="module")
def detectors():
    pytest.importorskip("torchvision")
    return importlib.import_module("exported_detectors")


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
        detectors.assert_same_detections(
            *(dict(zip(names, s.run(names, feed), strict=True)) for s in sessions)
        )


def test_mask_rcnn(detectors, device):
    assert_detects_alike(detectors, "mask_rcnn", device)


def test_a_small_mask_rcnn_with_a_gpus_kernels(detectors, gpu):
    assert_detects_alike(detectors, "small_mask_rcnn", gpu)


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "ssdlite"])
def test_other_detectors(detectors, device, name):
    assert_detects_alike(detectors, name, device)
