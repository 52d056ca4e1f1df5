"""Six public ONNX models, each with a real input prepared as its authors do."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data


def planes(picture, width, height, mean=0.5, deviation=0.5):
    pixels = np.atleast_3d(np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))) / 255
    return np.ascontiguousarray(((pixels - mean) / deviation).transpose(2, 0, 1)[None], np.float32)


def page(width=736, height=384):
    return planes(Image.fromarray(data.page()).convert("RGB"), width, height)


def lines(width, count=6):
    """Lines of the scanned page. RapidOCR sends six at a time."""
    scan = Image.fromarray(data.page()).convert("RGB")
    tops = 10, 47, 65, 83, 101, 119
    crops = [scan.crop((4, top, 4 + width * 24 // 48, top + 24)) for top in tops[:count]]
    return np.concatenate([planes(crop, width, 48) for crop in crops])


def digit():
    picture = Image.new("L", (28, 28))
    ImageDraw.Draw(picture).text((14, 14), "7", 255, ImageFont.load_default(24), "mm", stroke_width=1)
    return planes(picture, 28, 28, 0, 1)


#: By a short name: the file in the data's onnx folder, and what makes its input.
MODELS = {
    "ocr-detector": ("ch_PP-OCRv4_det_infer.onnx", page),
    "ocr-direction": ("ch_ppocr_mobile_v2.0_cls_infer.onnx", lambda: lines(192)),
    "ocr-recogniser": ("ch_PP-OCRv4_rec_infer.onnx", lambda: lines(320)),
    "mnist": ("mnist.onnx", digit),
    "super-resolution": (
        "super_resolution.onnx",
        lambda: planes(Image.fromarray(data.chelsea()).convert("L"), 224, 224, 0, 1),
    ),
    "ultraface": (
        "ultraface_RFB-320.onnx",
        lambda: planes(Image.fromarray(data.astronaut()), 320, 240, 127 / 255, 128 / 255),
    ),
}
