"""Convolves a photograph with three filters, and writes the results beside it in one picture.

python examples/quickstart.py [OUTPUT]
"""

import argparse
import sys
import time

import numpy as np
from PIL import Image
from skimage import data

import clconv

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", default="quickstart.png", help="default: %(default)s")
    output = parser.parse_args().output

    # Arrays are (channels, height, width), as in PyTorch. A Tensor stays on the device between calls.
    photo = (data.astronaut() / 255).astype(np.float32).transpose(2, 0, 1)
    x = clconv.asarray(photo)

    # Weights are (outputs, inputs / groups, height, width). With three groups, each colour is filtered alone.
    blurred = clconv.conv2d(x, np.full((3, 1, 9, 9), 1 / 81), padding="same", groups=3)
    embossed = clconv.conv2d(x, np.tile(EMBOSS, (3, 1, 1, 1)), padding="same", groups=3)

    # A layer packs its weights once. This one paints edges red, green and blue by the way that they face.
    angles = np.radians([0, 120, 240]).reshape(3, 1, 1, 1)
    weight = (np.cos(angles) * SOBEL + np.sin(angles) * SOBEL.T).repeat(3, axis=1)
    find_edges = clconv.Conv2d(weight, padding="same", activation="relu")
    find_edges(x).numpy()  # the first call compiles a kernel, which later runs find on disk

    start = time.perf_counter()
    edges = find_edges(x)
    x.device.synchronize()
    print(f"Found the edges in {(time.perf_counter() - start) * 1e3:.2f} ms on {x.device.name}")

    picture = np.block([[photo, blurred.numpy()], [embossed.numpy(), edges.numpy()]]).transpose(1, 2, 0)
    Image.fromarray(np.rint(picture.clip(0, 1) * 255).astype(np.uint8)).save(output)
    print(f"Wrote {output}: the photograph, blurred, embossed, and its edges")


if __name__ == "__main__":
    try:
        main()
    except (clconv.Error, OSError, ValueError) as error:
        sys.exit(f"quickstart: {error}")
