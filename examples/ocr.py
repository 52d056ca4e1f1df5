"""Reads the text in a picture with the rapidocr package, unmodified, on clconv.

python examples/ocr.py [IMAGE]

It needs the `ocr` extra. rapidocr's wheel holds its three models, so nothing is downloaded.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import clconv

SAMPLE = "Convolution on any GPU", "or CPU, through OpenCL", "Order 20417 ships in May"


def sample_picture() -> np.ndarray:
    picture = Image.new("RGB", (480, 200), "white")
    font = ImageFont.load_default(34)
    ImageDraw.Draw(picture).multiline_text((24, 24), "\n".join(SAMPLE), "black", font, spacing=22)
    return np.asarray(picture)


def make_reader():
    try:
        from rapidocr import RapidOCR
    except ModuleNotFoundError:
        sys.exit("ocr: this needs the 'ocr' extra: run pip install '.[ocr]' in clconv's folder")
    return RapidOCR(params={"Global.log_level": "error"})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", type=Path, metavar="IMAGE", help="default: three drawn lines")
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--dtype", choices=("float16", "float32"), default="float32")
    options = parser.parse_args(arguments)
    if options.image:
        try:
            Image.open(options.image).load()
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            sys.exit(f"ocr: cannot read {options.image}: {getattr(error, 'strerror', None) or error}")

    # The one line that moves rapidocr's networks from onnxruntime to clconv.
    clconv.onnx.patch(device=options.device, dtype=options.dtype)

    read, picture = make_reader(), options.image or sample_picture()
    read(picture)  # the first call compiles kernels
    start = time.perf_counter()
    found = read(picture)
    seconds = time.perf_counter() - start
    for line, score in zip(found.txts or (), found.scores or (), strict=True):
        print(f"{score:6.1%}  {''.join(c if c.isprintable() else ' ' for c in line)}")
    print(f"{len(found.txts or ())} lines in {seconds * 1e3:.0f} ms on {clconv.device(options.device).name}")


if __name__ == "__main__":
    try:
        main()
    except clconv.Error as error:
        sys.exit(f"ocr: {error}")
