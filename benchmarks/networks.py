"""Times whole networks: beside onnxruntime on a CPU, and beside PyTorch with cuDNN on an NVIDIA GPU.

    python benchmarks/networks.py [--device cpu] [--only NAME ...] [--tune] [--profile] [--json FILE]

Every timed result is checked. The ONNX files come from the folder that CLCONV_TEST_DATA names.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import clconv
import go_networks
import real_models
import resnets
from clconv.runtime.device import capabilities_of
from timing import cuda_graph_seconds, device_seconds, geometric_mean, wall_seconds

DATA = Path(os.environ.get("CLCONV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
CPU_MODELS = *real_models.MODELS, "resnet18", "resnet50"
CPU_CASES = *CPU_MODELS, "start"
#: By network and batch: the least speed that is wanted, as a multiple of PyTorch's.
GPU_FLOORS = {"resnet50": {64: 1.8, 1: 1.3}, "go": {128: 1.1, 1: 1.1}}
BOUNDS = {"float32": 1e-4, "float16": 2e-3}
ROUNDS = 3

#: Runs in a new process, so that nothing is in memory. Importing is timed apart.
START = """
import json, sys, time
began = time.perf_counter()
import numpy as np, clconv.onnx
x = np.load(sys.argv[2])
imported = time.perf_counter()
[y] = clconv.onnx.InferenceSession(sys.argv[1], device=int(sys.argv[3])).run(None, {"input": x})
print(json.dumps([imported - began, time.perf_counter() - imported, y.tolist()]))
"""


def checked_error(who, found, expected, bound):
    """The largest relative error among the outputs."""
    pairs = zip(found, expected, strict=True)
    worst = np.max([np.linalg.norm(np.asarray(a, np.float64) - b) / np.linalg.norm(b) for a, b in pairs])
    if not worst < bound:
        sys.exit(f"{who} gave a wrong result: the error is {worst:.2g}, and the bound {bound}")
    return float(worst)


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def resnet_weights(depth):
    try:
        return resnets.weights(depth)
    except resnets.MissingWeightsError as missing:
        print(f"ResNet-{depth} has seeded random weights: {missing}")
        return resnets.seeded_weights(depth)


def measure(row, model, prepared, options):
    """Tunes if asked, and then adds the program's memory and profile to the row."""
    if options.tune:
        model.tune(*prepared, limit=options.limit)
    program, inputs = (
        model._prepared(None, *prepared) if isinstance(model, clconv.onnx.InferenceSession)
        else model._prepared(*prepared)
    )  # fmt: skip
    row["peak_bytes"] = program.peak_bytes
    if options.profile:
        row["layers"] = [
            x._asdict() for x in program.profile(inputs if isinstance(inputs, list) else [inputs])
        ]


def model_and_input(name):
    if name in real_models.MODELS:
        file, make_input = real_models.MODELS[name]
        return (DATA / "onnx" / file).read_bytes(), make_input()
    depth = int(name.removeprefix("resnet"))
    return resnets.onnx_model(depth, resnet_weights(depth)), resnets.photographs()


def cpu_row(name, device, options):
    """Float32, from NumPy arrays to NumPy arrays."""
    import onnxruntime

    model, x = model_and_input(name)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, capabilities_of(device).compute_units
    peer = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    feed = {peer.get_inputs()[0].name: x}
    session, loading = timed(lambda: clconv.onnx.InferenceSession(model, device=device))
    row = {"network": name, "input": x.shape, "load": loading + timed(lambda: session.run(None, feed))[1]}
    measure(row, session, (feed,), options)
    # The sides take turns, so that a busy moment on the machine favours neither.
    calls = [partial(side.run, None, feed) for side in (session, peer)]
    ours, theirs = np.min([[wall_seconds(call) for call in calls] for _ in range(ROUNDS)], 0)
    error = checked_error(f"clconv on {name}", *(call() for call in calls), BOUNDS["float32"])
    return row | {"seconds": ours, "peer": theirs, "error": error}


def start_times(device):
    """ResNet-50 from its file to the first result, with an empty kernel cache and then with the filled one."""
    import onnxruntime

    times, x = {}, resnets.photographs()
    with tempfile.TemporaryDirectory() as folder:
        model, picture = Path(folder, "resnet50.onnx"), Path(folder, "x.npy")
        model.write_bytes(resnets.onnx_model(50, resnet_weights(50)))
        np.save(picture, x)
        expected = onnxruntime.InferenceSession(model).run(None, {"input": x})
        command = [sys.executable, "-c", START, model, picture, str(clconv.devices().index(device))]
        environment = os.environ | {"CLCONV_CACHE_DIR": folder, "POCL_CACHE_DIR": folder}
        for name in ("cold", "cached"):
            printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
            times["import"], times[name], found = json.loads(printed)
            checked_error(f"the {name} start", [found], expected, BOUNDS["float32"])
    return times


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
    seconds = row["seconds"]
    line = (
        f"{row['network']:17}{'×'.join(map(str, row['input'])):15}{seconds * 1e3:9.3f} ms  "
        f"peer {row['peer'] * 1e3:8.3f} ms {row['peer'] / seconds:5.2f}×  error {row['error']:.0e}  "
        f"{row['peak_bytes'] / 2**20:6.1f} MiB  first result after {row['load']:.2f} s"
    )
    if "floor" in row:
        least, _, wall, _, most = row["walls"]
        line += (
            f"\n{'':17}floor {row['floor']}×; by the host's clock {wall * 1e3:.3f} ms {row['peer'] / wall:.2f}× "
            f"({least * 1e3:.3f} to {most * 1e3:.3f}); fused peer {row['fused_peer'] * 1e3:.3f} ms "
            f"{row['fused_peer'] / seconds:.2f}×; peer without a graph {row['eager_peer'] * 1e3:.3f} ms"
        )
    print(line + (f"; untuned {row['untuned'] * 1e3:.3f} ms" if "untuned" in row else ""), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--only", nargs="+", choices=[*CPU_CASES, "go"], help="default: all for the device")
    parser.add_argument("--tune", action="store_true", help="tune each network first")
    parser.add_argument("--limit", type=int, help="for --tune: the most candidates for each layer")
    parser.add_argument("--profile", action="store_true", help="add the time of each layer to the JSON")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    device = clconv.device(options.device)
    known = CPU_CASES if device.kind == "cpu" else tuple(GPU_FLOORS)
    names = options.only or known
    if not set(names) <= set(known):
        parser.error(f"on a {device.kind}, choose among {', '.join(known)}")
    if not DATA.is_dir() and any(name in (*real_models.MODELS, "go") for name in names):
        parser.error(f"{DATA} is absent; CLCONV_TEST_DATA names the folder of real inputs")
    print(f"{device.name}, {device.driver}")

    report = {"device": device.name, "driver": device.driver, "rows": []}
    for name in names:
        if name == "start":
            report["start"] = times = start_times(device)
            print(
                f"ResNet-50 from load to first result: {times['cold']:.2f} s cold (floor 20), "
                f"{times['cached']:.2f} s cached (floor 2), after {times['import']:.2f} s of imports"
            )
        elif device.kind == "cpu":
            report["rows"].append(show(cpu_row(name, device, options)))
        else:
            report["rows"] += map(show, gpu_rows(name, device, options))
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    if device.kind == "cpu" and report["rows"]:
        mean = geometric_mean(row["peer"] / row["seconds"] for row in report["rows"])
        print(f"geometric mean against onnxruntime: {mean:.2f}× (floor 1.0)")


if __name__ == "__main__":
    main()
