"""Times ResNet-50 and a Go network on an NVIDIA GPU, at two batches, beside PyTorch and beside cuDNN fused by hand.

    python benchmarks/fused_networks.py [--only NAME] [--tune] [--profile] [--json FILE]

Every timed result is checked. The game record comes from the folder that CLCONV_TEST_DATA names.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import clconv
import go_networks
import resnets
from networks import BOUNDS, DATA, checked_error, line_of, measure, new_parser, resnet_weights, timed
from timing import cuda_graph_seconds, device_seconds, wall_seconds

#: By network and batch: the least speed that is wanted, as a multiple of PyTorch's.
GPU_FLOORS = {"resnet50": {64: 1.8, 1: 1.3}, "go": {128: 1.1, 1: 1.1}}


def fused_convolution(x, weight, bias, skip, stride=1):
    """cuDNN's own convolution with bias, shortcut and ReLU, which an ordinary module does not reach."""
    import torch

    geometry = (stride,) * 2, (weight.shape[-1] // 2,) * 2, (1, 1), 1
    if skip is None:
        return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
    return torch.cudnn_convolution_add_relu(x, weight, skip, 1, bias, *geometry)


def fused_resnet(module):
    """The module with its batch norms folded, on cuDNN's fused calls."""
    import torch

    def layer(conv, norm):
        folded = torch.nn.utils.fuse_conv_bn_eval(conv, norm).half().to(memory_format=torch.channels_last)
        return folded, partial(
            fused_convolution, weight=folded.weight, bias=folded.bias, stride=conv.stride[0]
        )

    stem, blocks, head = layer(module.conv1, module.bn1)[1], [], module.fc.weight.half()
    for block in (*module.layer1, *module.layer2, *module.layer3, *module.layer4):
        shortcut = layer(*block.downsample)[0] if list(block.downsample.children()) else block.downsample
        blocks.append((shortcut, [layer(getattr(block, c), getattr(block, n))[1] for c, n in block.names]))
    bias = module.fc.bias.half()

    def forward(x):
        x = module.maxpool(stem(x, skip=None))
        for shortcut, (*inner, last) in blocks:
            y = x
            for step in inner:
                y = step(y, skip=None)
            x = last(y, skip=shortcut(x))
        return [torch.nn.functional.linear(x.mean((2, 3)), head, bias)]

    return forward


def resnet_on_gpu(device):
    """How to load and run ours, the inputs, and PyTorch in float32, in float16 and fused."""
    import copy

    import torch

    arrays = resnet_weights(50)
    model, exact = resnets.onnx_model(50, arrays), resnets.torch_module(50, pretrained=False)
    exact.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, strict=False)
    half = copy.deepcopy(exact.cuda()).half().to(memory_format=torch.channels_last)
    load = partial(clconv.onnx.InferenceSession, model, device=device, dtype="float16")
    return load, resnets.photographs(64), (lambda x: [exact(x)], lambda x: [half(x)], fused_resnet(exact))


def go_on_gpu(device, folder):
    import torch

    path = Path(folder, "20x256.txt")
    lines = go_networks.write(path, go_networks.random_lines(20, 256))
    record = DATA / "leela" / "alphago_leesedol_4.sgf"
    planes = np.stack([clconv.leela.planes(record, moves) for moves in range(40, 168)])
    kinds = (torch.float32, None), (torch.float16, None), (torch.float16, fused_convolution)
    peers = [go_networks.torch_network(lines, dtype, "cuda", convolve) for dtype, convolve in kinds]
    return partial(clconv.leela.Network.load, path, device=device, dtype="float16"), planes, peers


def gpu_rows(name, device, options):
    """Float16, with the input on the device and channels last for both sides."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        load, inputs, (exact, *peers) = go_on_gpu(device, folder) if name == "go" else resnet_on_gpu(device)
        model, loading = timed(load)
    for batch, floor in GPU_FLOORS[name].items():
        pixels = np.ascontiguousarray(inputs[:batch].transpose(0, 2, 3, 1), np.float16)
        ours = clconv.asarray(pixels, device=device).transpose(0, 3, 1, 2)
        theirs = torch.from_numpy(pixels).cuda().permute(0, 3, 1, 2)
        prepared = (ours, 0) if name == "go" else ({"input": ours},)
        call = partial(model.evaluate if name == "go" else partial(model.run, None), *prepared)
        first = timed(lambda call=call: call()[0].numpy())[1]
        row = {"network": name, "input": ours.shape, "load": loading + first, "floor": floor}
        if options.tune:
            row["untuned"] = device_seconds(device, call, batch_seconds=0.02)
        measure(row, model, prepared, options)
        row["seconds"] = device_seconds(device, call, batch_seconds=0.02)
        # Where the host cannot enqueue as fast as the device works, this is the longer time.
        row["walls"] = sorted(wall_seconds(call, device.synchronize) for _ in range(5))

        torch.backends.cudnn.benchmark = False
        expected = [y.double().cpu().numpy() for y in exact(theirs.float())]
        row["error"] = checked_error(f"clconv on {name}", call(), expected, BOUNDS["float16"])
        torch.backends.cudnn.benchmark = True
        for kind, peer in zip(("peer", "fused_peer"), peers, strict=True):
            found = [y.cpu().numpy() for y in peer(theirs)]
            row[f"{kind}_error"] = checked_error("PyTorch", found, expected, 10 * BOUNDS["float16"])
            row[kind] = cuda_graph_seconds(partial(peer, theirs), calls=3)
        row["eager_peer"] = wall_seconds(partial(peers[0], theirs), torch.cuda.synchronize)
        yield row


def show(row):
    seconds, (least, _, wall, _, most) = row["seconds"], row["walls"]
    print(
        f"{line_of(row)}\n{'':20}floor {row['floor']}×; by the host's clock {wall * 1e3:.3f} ms "
        f"{row['peer'] / wall:.2f}× ({least * 1e3:.3f} to {most * 1e3:.3f}); "
        f"fused peer {row['fused_peer'] * 1e3:.3f} ms {row['fused_peer'] / seconds:.2f}×; "
        f"peer without a graph {row['eager_peer'] * 1e3:.3f} ms"
        + (f"; untuned {row['untuned'] * 1e3:.3f} ms" if "untuned" in row else ""),
        flush=True,
    )
    return row


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=GPU_FLOORS, default=GPU_FLOORS)
    options = parser.parse_args()
    device = clconv.device(options.device or "gpu")
    print(f"{device.name}, {device.driver}")
    rows = [show(row) for name in options.only for row in gpu_rows(name, device, options)]
    if options.json:
        options.json.write_text(
            json.dumps({"device": device.name, "driver": device.driver, "rows": rows}, indent=1)
        )


if __name__ == "__main__":
    main()
