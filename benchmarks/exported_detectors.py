"""torchvision's detectors with seeded weights, as its exporter writes them. Importing this needs torchvision."""

import io
import warnings

import numpy as np
import torch
from torch import nn
from torchvision.models import ResNet, detection
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.resnet import BasicBlock
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

#: The classes, with the background, and the channels of a small detector's feature pyramid.
CLASSES, CHANNELS = 5, 32
SMALL = {"num_classes": CLASSES, "min_size": 160, "max_size": 256}
FEW_BOXES = {"rpn_pre_nms_top_n_test": 200, "rpn_post_nms_top_n_test": 100, "box_detections_per_img": 30}
#: Where two scores, or an overlap and its threshold, differ only by rounding, either box may be kept. A corner that
#: lies on a whole number moves its mask by a pixel. So this share of the detections may differ.
NEAR_TIES = 0.1


def _pyramid(layers=(1, 2, 3, 4), extra_blocks=None):
    return BackboneWithFPN(
        ResNet(BasicBlock, [1, 1, 1, 1]), {f"layer{n}": str(place) for place, n in enumerate(layers)},
        [32 << n for n in layers], CHANNELS, extra_blocks,
    )  # fmt: skip


def _small_mask_rcnn():
    head, predictor = MaskRCNNHeads(CHANNELS, [CHANNELS], 1), MaskRCNNPredictor(CHANNELS, CHANNELS, CLASSES)
    model = detection.MaskRCNN(_pyramid(), **SMALL, **FEW_BOXES)
    model.roi_heads.mask_head, model.roi_heads.mask_predictor = head, predictor
    return model


DETECTORS = {
    "mask_rcnn": lambda: detection.maskrcnn_resnet50_fpn(weights_backbone=None, min_size=320, max_size=512),
    "small_mask_rcnn": _small_mask_rcnn,
    "faster_rcnn": lambda: detection.FasterRCNN(_pyramid(), **SMALL, **FEW_BOXES),
    "retinanet": lambda: detection.RetinaNet(
        _pyramid((2, 3, 4), LastLevelP6P7(CHANNELS, CHANNELS)), **SMALL, detections_per_img=30
    ),
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=CLASSES, detections_per_img=30
    ),
}


def picture(height, width, seed=0):
    """Rectangles of many sizes on noise, so that scores differ from place to place."""
    rng = np.random.default_rng([seed, height, width])
    pixels = rng.random((3, height, width), np.float32) / 4
    for _ in range(20):
        (top, bottom), (left, right) = (np.sort(rng.integers(0, n, 2)) for n in (height, width))
        pixels[:, top:bottom, left:right] += rng.uniform(-0.3, 0.4, (3, 1, 1))
    return pixels.clip(0, 1)


def _calibrate(model, example):
    """Scales each layer as the example passes, so that activations neither vanish nor overflow.

    With torchvision's own initial weights, all boxes have almost the same score or none passes the threshold.
    """

    def scale(name, layer, output):
        spread = 0.3 if "bbox_" in name or "regression_head.module_list" in name else 1
        if name not in scaled and output.numel() > 1:
            scaled.add(name)
            factor = spread / output.std()
            for parameter in layer.parameters():
                parameter *= factor
            output *= factor

    scaled, hooks = set(), []
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            layer.reset_parameters()
            hooks.append(layer.register_forward_hook(lambda layer, _, y, name=name: scale(name, layer, y)))
    model([example])
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def exported(name, opset=17):
    """A model from "image", of any height and width, to "boxes", "labels", "scores" and perhaps "masks"."""
    torch.manual_seed(0)
    model, example, file = DETECTORS[name]().eval(), torch.from_numpy(picture(150, 200)), io.BytesIO()
    _calibrate(model, example)
    names = ["boxes", "labels", "scores"] if "rcnn" in name else ["boxes", "scores", "labels"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, ([example],), file, dynamo=False, opset_version=opset, input_names=["image"],
            output_names=names + ["masks"] * ("mask" in name), dynamic_axes={"image": {1: "height", 2: "width"}},
        )  # fmt: skip
    return file.getvalue()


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
