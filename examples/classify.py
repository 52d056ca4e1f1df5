"""Names what a picture shows, with a pretrained ResNet-18 whose every layer runs on the device.

python examples/classify.py [IMAGE]

The first run downloads the weights (47 MB, Apache-2.0) and the class names from the Hugging Face hub.
It needs the `examples` extra.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file
from skimage import data

import clconv

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
#: timm's files hold no class names. This model has the same ImageNet classes, in the same order.
LABELS = "microsoft/resnet-50", "config.json"

#: How the network's training prepared its pictures.
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class InputError(Exception):
    """A file is missing, or is not what it should be."""


class ResNet18:
    """Each batch norm is folded into its convolution, which also adds the shortcut and applies the ReLU."""

    def __init__(self, weights: dict[str, np.ndarray], dtype: str, device: clconv.Device) -> None:
        def layer(conv: str, norm: str, stride: int = 1, activation: str | None = "relu") -> clconv.Conv2d:
            terms = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
            weight, bias = clconv.fold_batch_norm(weights[f"{conv}.weight"].astype(np.float64), None, *terms)
            padding = weight.shape[-1] // 2
            return clconv.Conv2d(weight, bias, stride, padding, activation=activation, device=device)

        self.stem = layer("conv1", "bn1", stride=2)
        self.blocks = []
        for stage in (1, 2, 3, 4):
            for index in (0, 1):
                name, shrinks = f"layer{stage}.{index}", stage > 1 and index == 0
                first = layer(f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
                second = layer(f"{name}.conv2", f"{name}.bn2")
                shortcut = layer(f"{name}.downsample.0", f"{name}.downsample.1", 2, None) if shrinks else None
                self.blocks.append((first, second, shortcut))
        self.head = [
            clconv.asarray(weights[f"fc.{name}"], dtype, device=device) for name in ("weight", "bias")
        ]

    def __call__(self, x: clconv.Tensor, tune: bool = False) -> clconv.Tensor:
        """The logits of a batch of prepared pictures."""

        def run(
            layer: clconv.Conv2d, x: clconv.Tensor, residual: clconv.Tensor | None = None
        ) -> clconv.Tensor:
            if tune:
                layer.tune(x)
            return layer(x, residual)

        x = clconv.max_pool2d(run(self.stem, x), 3, stride=2, padding=1)
        for first, second, shortcut in self.blocks:
            x = run(second, run(first, x), residual=run(shortcut, x) if shortcut else x)
        features = clconv.avg_pool2d(x, x.shape[-2:])[:, :, 0, 0]
        return clconv.linear(features, *self.head)


def download(source: tuple[str, str], flag: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(*source))
    except Exception as error:  # which ones depends on the hub client's version and its HTTP library
        raise InputError(
            f"cannot download {source[1]} of {source[0]} ({type(error).__name__}); pass {flag} FILE"
        ) from None


def read_network(path: Path, dtype: str, device: clconv.Device) -> ResNet18:
    try:
        weights = load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"cannot read the weights in {path}: {error}") from None
    if extra := [name for name in weights if name.startswith(("layer1.2.", "layer1.0.conv3."))]:
        raise InputError(f"{path} is a deeper network than ResNet-18: it has {extra[0]}")
    try:
        return ResNet18(weights, dtype, device)
    except KeyError as error:
        raise InputError(f"{path} is not a ResNet-18: it lacks {error}") from None


def read_labels(path: Path) -> list[str]:
    """From a model's config.json, or from text with one name to a line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not text.lstrip().startswith("{"):
            return text.strip().splitlines()
        names = json.loads(text)["id2label"]
        return [str(names[str(index)]) for index in range(len(names))]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read the class names in {path}: {type(error).__name__}: {error}") from None


def read_picture(path: Path) -> Image.Image:
    """Upright 8-bit RGB, with white behind whatever is transparent."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {path}: {error}") from None
    if picture.mode[0] in "IF":
        # Pillow would clip deep grey to 255. Such files seldom fill their type's range, so stretch them.
        values = np.nan_to_num(np.asarray(picture, np.float64), posinf=0, neginf=0)
        values -= min(values.min(), 0)
        picture = Image.fromarray(np.rint(values * (255 / (values.max() or 1))).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def prepare(picture: Image.Image) -> np.ndarray:
    """The middle square as the network takes it: (1, 3, SIZE, SIZE)."""
    side = min(picture.size) * CROP
    left, top = (picture.width - side) / 2, (picture.height - side) / 2
    square = picture.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return ((np.asarray(square) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("image", nargs="?", type=Path, metavar="IMAGE", help="default: scikit-image's cat")
    add("--weights", type=Path, metavar="FILE", help=f"safetensors; default: {WEIGHTS[0]} from the hub")
    add("--labels", type=Path, metavar="FILE", help="a config.json, or one class name to a line")
    add("--dtype", choices=("float16", "float32", "float64"), default="float32")
    add("--device", help="gpu, cpu, an index, or part of a name")
    add("--tune", action="store_true", help="measure each layer's kernels first, and remember the best")
    options = parser.parse_args(arguments)

    picture = read_picture(options.image) if options.image else Image.fromarray(data.chelsea())
    device = clconv.device(options.device)
    network = read_network(options.weights or download(WEIGHTS, "--weights"), options.dtype, device)
    labels = read_labels(options.labels or download(LABELS, "--labels"))
    if len(labels) != (classes := len(network.head[0])):
        raise InputError(f"the network has {classes} classes, but there are {len(labels)} class names")

    x = clconv.asarray(prepare(picture), options.dtype, device=device)
    network(x, tune=options.tune).numpy()  # the first call compiles kernels and packs weights
    start = time.perf_counter()
    logits = network(x).numpy()[0].astype(np.float64)
    seconds = time.perf_counter() - start

    odds = np.exp(logits - logits.max())
    for index in np.argsort(-odds)[:5]:
        name = "".join(character if character.isprintable() else " " for character in labels[index])
        print(f"{odds[index] / odds.sum():6.1%}  {name}")
    print(f"{seconds * 1e3:.1f} ms in {options.dtype} on {device.name}")


if __name__ == "__main__":
    try:
        main()
    except (clconv.Error, InputError) as error:
        sys.exit(f"classify: {error}")
