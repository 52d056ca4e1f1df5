"""What ONNX's own cases leave out: constant weights, older opsets, odd geometry, and whole exported networks."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import exported_networks
from onnx_models import assert_matches, normal, one_node

X = normal(2, 4, 7, 9)
ONES = np.ones(4, np.float32)
thorough = pytest.mark.thorough


def case(operator, *inputs, marks=(), **options):
    return pytest.param(operator, inputs, options, id=f"{operator}-{options}", marks=marks)


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        case("Conv", X, normal(6, 2, 3, 2), normal(6), pads=[2, 0, 1, 3], strides=[2, 1], group=2),
        case("Conv", X, normal(6, 4, 2, 4), auto_pad="SAME_LOWER", strides=[1, 2], opset=7),
        case("Conv", X[:, :, 0], normal(6, 4, 3), pads=[0, 2], dilations=[2]),
        case(
            "Conv",
            normal(2, 4, 5, 4, 6),
            normal(6, 2, 3, 2, 1),
            normal(6),
            pads=[2, 0, 0, 1, 1, 0],
            strides=[2, 1, 2],
            group=2,
            marks=thorough,
        ),
        case(
            "ConvTranspose",
            X,
            normal(4, 3, 3, 3),
            normal(6),
            strides=[2, 3],
            pads=[1, 0, 2, 1],
            output_padding=[1, 2],
            group=2,
        ),
        case("ConvTranspose", X, normal(4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER", marks=thorough),
        case("ConvTranspose", X, normal(4, 3, 4, 4), strides=[2, 2], output_shape=[15, 17], marks=thorough),
        case("ConvTranspose", X[:, :, 0], normal(4, 3, 4), strides=[2], pads=[1, 1], marks=thorough),
        case(
            "ConvTranspose",
            normal(2, 4, 3, 2, 4),
            normal(4, 3, 3, 2, 2),
            strides=[2, 2, 1],
            pads=[1, 0, 0, 0, 1, 0],
            output_padding=[1, 0, 0],
            group=2,
            marks=thorough,
        ),
        case("MaxPool", X, kernel_shape=[3, 2], strides=[2, 2], pads=[2, 0, 1, 1], outputs=2, marks=thorough),
        case(
            "AveragePool",
            X,
            kernel_shape=[3, 3],
            strides=[3, 2],
            pads=[1] * 4,
            ceil_mode=1,
            count_include_pad=1,
        ),
        case("BatchNormalization", X, *np.abs(normal(4, 4, 7, 9)), spatial=0, opset=7),
        case("GroupNormalization", X, normal(4), ONES, num_groups=2, opset=21, marks=thorough),
        case("LRN", X * 30, size=3, beta=0.6),
        case("Softmax", X, axis=2, opset=11),
        case("Softmax", X, axis=2, opset=13),
        case("Clip", X, min=-0.5, opset=9),
        case("Slice", X, starts=[-3, 1], ends=[99, -1], axes=[3, 1], opset=9),
        case("Slice", X, [-99, 99], [-(2**63), -(2**63)], [2, 3], [-1, -2]),
        case("Pad", X, pads=[0, 0, 1, -2, 0, 1, 3, 0], value=2.5, opset=9),
        case("Pad", X, [0, 0, 3, 2, 0, 0, 1, 4], mode="reflect"),
        case("Split", X, split=[2, 0, 7], axis=-1, outputs=3, opset=11),
        case("Squeeze", X[:1, :1], axes=[1], opset=11),
        case("ReduceL2", X, axes=[1, -1], keepdims=0, opset=11),
        case("TopK", X, k=3, axis=2, outputs=2, opset=9),
        case("Upsample", X, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
        case("Upsample", X, np.float32([1, 1, 1.5, 2]), mode="linear", opset=9),
        case("Resize", X, np.float32([1, 1, 0.6, 1.7]), opset=10),
        case("Resize", (X * 50 + 128).clip(0, 255).astype(np.uint8), None, None, [2, 4, 9, 5]),
        case("Pow", np.arange(-3, 4), np.int64(21)),
        case("Einsum", X, normal(2, 5, 4), equation="bchw,bkc->bkhw", fed=2),
        case(
            "LSTM",
            X[0],
            normal(2, 12, 9),
            normal(2, 12, 3),
            normal(2, 24),
            np.int32([4, 1, 2, 3, 4, 2, 1]),
            direction="bidirectional",
            hidden_size=3,
            outputs=3,
            marks=thorough,
        ),
        case(
            "GRU",
            X[0],
            normal(1, 9, 9),
            normal(1, 9, 3),
            normal(1, 18),
            direction="reverse",
            hidden_size=3,
            linear_before_reset=1,
            outputs=2,
            marks=thorough,
        ),
    ],
)
def test_against_onnxruntime(operator, inputs, options):
    assert_matches(*one_node(operator, inputs, **options))


@thorough
def test_resizing_to_random_sizes_picks_onnxruntimes_pixels():
    """The picture is a constant, so that the tables are applied without a kernel for each."""
    rng = random.Random(0)
    transforms = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"
    modes = [{"nearest_mode": name} for name in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    modes += [{"mode": "linear"}, {"mode": "cubic"}]
    for transform, mode, _ in itertools.product(transforms, modes, range(12)):
        x = normal(1, 2, rng.randint(3, 40), rng.randint(3, 40))
        sizes = [None, [1, 2, rng.randint(2, 60), rng.randint(2, 60)]]
        scales = [np.float32([1, 1, rng.choice([0.7, 1.5, 2, 3]), rng.uniform(0.7, 3)])]
        inputs = [x, None, *rng.choice([sizes, scales])]
        assert_matches(
            *one_node("Resize", inputs, 19, fed=0, coordinate_transformation_mode=transform, **mode)
        )


@thorough
@pytest.mark.parametrize(
    ("name", "opset"), [("detector", 12), ("detector", 19), ("unet", 11), ("transformer", 17)]
)
def test_exported_networks(name, opset):
    torch.manual_seed(0)
    module, shapes = exported_networks.NETWORKS[name]
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    model = exported_networks.exported(
        module(), {"x": np.zeros(shapes[0], np.float32)}, opset, dynamic_axes=axes
    )
    assert_matches(model, *({"x": normal(*shape)} for shape in shapes), bound=1e-4)


def test_the_docs_table_of_operators_is_current():
    script = Path(__file__).parents[2] / "docs" / "operator_table.py"
    run = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
