"""The pretrained ResNet-18 and -50, as PyTorch modules and as ONNX models, and photographs to feed them.

    python benchmarks/resnets.py 50 resnet50.onnx

The weights are timm's (Apache-2.0). They come from the folder that CLCONV_TEST_RESNET18 or CLCONV_TEST_RESNET50
names, else from the Hugging Face hub.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

#: The blocks in each stage, and the kernel sizes in each block.
SHAPES = {18: ((2, 2, 2, 2), (3, 3)), 50: ((3, 4, 6, 3), (1, 3, 1))}
#: ImageNet's classes of cats, of which the first photograph shows one.
CATS = range(281, 286)

_SIZE = 224
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class MissingWeightsError(Exception):
    """Neither a folder nor the hub has the weights."""


def weights_file(depth):
    variable = f"CLCONV_TEST_RESNET{depth}"
    if folder := os.environ.get(variable):
        return Path(folder, "model.safetensors")
    source = f"timm/resnet{depth}.a1_in1k", "model.safetensors"
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(*source)
        return Path(cached if isinstance(cached, str) else hf_hub_download(*source))
    except Exception as error:  # which ones depends on the hub client's version and its HTTP library
        raise MissingWeightsError(
            f"cannot download {source[0]} ({type(error).__name__}); {variable} names a folder with {source[1]}"
        ) from None


def weights(depth):
    """Float32 arrays under torchvision's names."""
    stored = load_file(weights_file(depth))
    return {name: array.astype(np.float32) for name, array in stored.items() if "num_batches" not in name}


def seeded_weights(depth):
    """Stand-ins where the real ones cannot be had. Their scales keep activations near 1."""
    rng, arrays = np.random.default_rng(depth), {}
    last_norm = f".bn{len(SHAPES[depth][1])}.weight"
    for name, tensor in torch_module(depth, pretrained=False).state_dict().items():
        shape = tuple(tensor.shape)
        if len(shape) > 1:
            arrays[name] = rng.standard_normal(shape, np.float32) * np.float32(
                1.3 / np.prod(shape[1:]) ** 0.5
            )
        elif name.endswith(("bias", "mean")):
            arrays[name] = rng.normal(0, 0.1, shape).astype(np.float32)
        elif shape:
            arrays[name] = (rng.uniform(0.7, 1.3, shape) * (0.3 if name.endswith(last_norm) else 1)).astype(
                np.float32
            )
    return arrays


def photographs(batch=1):
    """(batch, 3, 224, 224), as the networks take them: a cat first, then other subjects and other crops."""
    from PIL import Image
    from skimage import data

    subjects = [Image.fromarray(load()) for load in (data.chelsea, data.astronaut, data.coffee)[:batch]]
    squares = []
    for index in range(batch):
        picture = subjects[index % len(subjects)]
        side = min(picture.size) * 0.95 * 0.98 ** (index // len(subjects))
        left, top = (picture.width - side) / 2, (picture.height - side) / 2
        box = left, top, left + side, top + side
        squares.append(picture.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC, box))
    scaled = (np.stack(squares) / 255 - _MEAN) / _DEVIATION
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def torch_module(depth, pretrained=True):
    """An ordinary module in evaluation mode, laid out as torchvision's is."""
    import torch

    from torch_resnet import ResNet

    module = ResNet(*SHAPES[depth])
    if pretrained:
        state = module.state_dict()  # for its counters of batches
        module.load_state_dict(state | {name: torch.from_numpy(a) for name, a in weights(depth).items()})
    return module.eval()


def onnx_model(depth, arrays=None):
    """A serialised model from "input" (batch, 3, 224, 224) to "logits" (batch, 1000). Nothing is folded."""
    from onnx import TensorProto, helper, numpy_helper

    arrays, nodes = arrays or weights(depth), []

    def node(operator, name, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def layer(x, conv, norm, stride=1):
        size = arrays[f"{conv}.weight"].shape[-1]
        geometry = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        terms = (f"{norm}.{term}" for term in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, node("Conv", conv, x, f"{conv}.weight", **geometry), *terms)

    x = node("Relu", "relu", layer("input", "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    counts, sizes = SHAPES[depth]
    for stage, count in enumerate(counts, 1):
        for index in range(count):
            block, stride, y = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1, x
            for place in range(1, len(sizes) + 1):
                y = node("Relu", f"{block}.relu{place - 1}", y) if place > 1 else y
                step = stride if place == sizes.index(3) + 1 else 1
                y = layer(y, f"{block}.conv{place}", f"{block}.bn{place}", step)
            if f"{block}.downsample.0.weight" in arrays:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = node("Relu", f"{block}.relu", node("Add", f"{block}.add", y, x))
    features = node("Flatten", "flatten", node("GlobalAveragePool", "avgpool", x))
    node("Gemm", "logits", features, "fc.weight", "fc.bias", transB=1)

    graph = helper.make_graph(
        nodes,
        f"resnet{depth}",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, _SIZE, _SIZE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a pretrained ResNet as an ONNX model.")
    parser.add_argument("depth", type=int, choices=list(SHAPES))
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    try:
        options.output.write_bytes(onnx_model(options.depth))
    except (MissingWeightsError, OSError) as error:
        parser.exit(1, f"resnets: {error}\n")
