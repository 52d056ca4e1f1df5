"""Runs each main job and each command once in the current folder, against independent references.

It needs no test tools, so that `.ci/lowest` can run it among the oldest libraries that clconv allows.
"""

import contextlib
import io
from pathlib import Path

import dask.array
import numpy as np
import onnx
import onnxruntime
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

import clconv
from clconv.cli import app, main
from go_networks import as_text, random_lines

rng = np.random.default_rng(0)
X, WEIGHT = rng.standard_normal((1, 8, 20, 24), np.float32), rng.standard_normal((16, 8, 3, 3), np.float32)
PHOTO = rng.integers(0, 256, (40, 50, 3), np.uint8)
BLURRED = ndimage.gaussian_filter(PHOTO.astype(float), (2, 2, 0), mode="reflect")


def command(line, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(line.split()) == status, line
    return printed.getvalue()


def convolution():
    expected = np.einsum("nchwrs,kcrs->nkhw", sliding_window_view(X, (3, 3), (2, 3)), WEIGHT, dtype=float)
    assert_allclose(clconv.conv2d(X, WEIGHT), expected, atol=1e-3)


def blur():
    for image in (PHOTO, dask.array.from_array(PHOTO, (20, 25, 3))):
        assert_allclose(np.asarray(clconv.gaussian_blur(image, 2, mode="reflect")), BLURRED, atol=1)
    Image.fromarray(PHOTO).save("photo.png")
    for suffix in ("png", "tif", "bmp", "jpg", "webp", "gif"):
        command(f"blur photo.png -o blurred.{suffix} --sigma 2 --mode reflect")
        command(f"blur blurred.{suffix} -o twice.{suffix} --sigma 2")
    for pixels in (Image.open("blurred.png"), Image.open("blurred.bmp"), tifffile.imread("blurred.tif")):
        assert_allclose(np.asarray(pixels), BLURRED, atol=1)


def onnx_model():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[1, 8, 20, 24] x) => (float[1, 16, 18, 22] y) { c = Conv(x, w) y = Softmax<axis = 1>(c) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, "net.onnx")
    [expected] = onnxruntime.InferenceSession("net.onnx").run(None, {"x": X})
    with clconv.onnx.patch():
        session = onnxruntime.InferenceSession("net.onnx", onnxruntime.SessionOptions())
    assert_allclose(session.run(None, {"x": X})[0], expected, atol=1e-3)
    np.save("x.npy", X)
    command("run net.onnx x.npy -o y.npy")
    assert_allclose(np.load("y.npy"), expected, atol=1e-3)


def go_network():
    Path("weights.txt").write_text(as_text(random_lines(blocks=1, channels=8, size=5)))
    Path("game.sgf").write_text("(;SZ[5];B[cc];W[bb])")
    command("leela weights.txt game.sgf --plot board.png")
    assert Image.open("board.png").format == "PNG"


def commands():
    for name in ["", *(each.callback.__name__ for each in app.registered_commands)]:
        assert f"Usage: clconv {name}" in command(f"{name} --help")
    command("blur --no-such-option", status=2)
    assert clconv.device().name in command("devices")
    assert "Everything works" in command("check --only dense-filters")
    Path("layers.csv").write_text("in_channels,height,width,out_channels,kernel_h,kernel_w\n8,9,7,16,1,1\n")
    command("tune layers.csv --budget 1")
    command("bench layers.csv")
    assert "Tuning results: 1" in command("cache")


if __name__ == "__main__":
    for job in (convolution, blur, onnx_model, go_network, commands):
        print(job.__name__, flush=True)
        job()
