"""One small object of each kind that can be pickled. Run it to write a folder of pickles with the clconv at hand:

    PYTHONPATH=tests:benchmarks python tests/pickles/samples.py tests/pickles/version_N

The test computes its references from the same arrays, so they must never change. They come from a formula, since
NumPy does not promise the same random numbers in every version.
"""

import math
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import clconv
from clconv.torch import accelerate
from go_networks import as_text
from onnx_models import parse, serialized


def pattern(*shape):
    return np.sin(np.arange(1, math.prod(shape) + 1) ** 2 % 1009).reshape(shape).astype(np.float32)


X, WEIGHT, BIAS = pattern(2, 2, 6, 7), pattern(3, 2, 3, 3), pattern(3)
ONNX_MODEL = parse(
    """(float[n, 2, h, w] x, int64[2] shape) => (float[a, b] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, weight, bias)
        r = LeakyRelu<alpha = 0.25>(c)
        y = Reshape(r, shape)
    }""",
    weight=WEIGHT,
    bias=BIAS,
)
BOARD = 3


def go_lines():
    """A Leela Zero network of one block and two channels. A convolution has a bias, a mean and a variance."""
    points, lines = BOARD * BOARD, []
    trunk = [(2, 18, 3, 3), (2, 2, 3, 3), (2, 2, 3, 3)]
    for shape in (*trunk, (2, 2, 1, 1), (points + 1, 2 * points), (1, 2, 1, 1), (256, points), (1, 256)):
        lines += [pattern(*shape) / math.sqrt(math.prod(shape[1:])), pattern(shape[0]) / 2]
        if len(shape) == 4:
            lines += [pattern(shape[0]) / 8, 1 + pattern(shape[0]) / 4]
    lines[-2] /= 8  # or the win rate saturates
    return lines


def torch_module():
    layer = torch.nn.Conv2d(2, 3, 3, padding=1)
    layer.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})
    return torch.nn.Sequential(layer, torch.nn.Tanh())


def write(folder):
    with tempfile.TemporaryDirectory() as temporary:
        (weights := Path(temporary, "weights.txt")).write_text(as_text(go_lines()))
        network = clconv.leela.Network.load(weights)
    activation = clconv.activations.leaky_relu(0.25)
    objects = {
        "conv2d": clconv.Conv2d(
            WEIGHT, BIAS, stride=2, padding=1, activation=activation, device=clconv.device()
        ),
        "tensor": clconv.asarray(X)[:, :, ::2].transpose(0, 2, 3, 1),
        "session": clconv.onnx.InferenceSession(serialized(ONNX_MODEL)),
        "network": network,
        "accelerated": accelerate(torch_module()),
    }
    objects["conv2d"](X)  # a layer that was used holds more
    folder.mkdir(exist_ok=True)
    for name, value in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
