"""Times whole networks: beside onnxruntime on a CPU, and beside eager and compiled PyTorch on an NVIDIA GPU.

    python benchmarks/networks.py [--device cpu] [--only NAME ...] [--tune] [--profile] [--json FILE]

Every timed result is checked. The ONNX files come from the folder that CLCONV_TEST_DATA names.
"""

import argparse
import json
import os
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import clconv
import gpu_networks
import real_models
import resnets
from clconv.runtime.device import capabilities_of
from timing import geometric_mean, wall_seconds

DATA = Path(os.environ.get("CLCONV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
CPU_MODELS = *real_models.MODELS, "resnet18", "resnet50"
#: These are `zoo.py`'s, at batch 1. Each has its kind, heads and width for onnxruntime's optimiser.
TRANSFORMERS = {"vit": ("vit", 12, 768), "whisper_encoder": ("bart", 6, 384)}
CPU_CASES = *CPU_MODELS, *TRANSFORMERS
BOUNDS = {"float32": 1e-4, "float16": 2e-3}
ROUNDS = 3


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
    if name in TRANSFORMERS:
        import torch

        import zoo

        module, shape = zoo.network(name)
        x = torch.randn(1, *shape[1:])
        return zoo.exported(module.eval(), x), x.numpy()
    depth = int(name.removeprefix("resnet"))
    return resnets.onnx_model(depth, resnet_weights(depth)), resnets.photographs()


def peer_models(name, model):
    """The model, and a transformer again with the fusions that onnxruntime only makes offline."""
    yield model
    if name in TRANSFORMERS:
        import onnx
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        yield optimize_by_fusion(onnx.load_from_string(model), *TRANSFORMERS[name]).model.SerializeToString()


def cpu_row(name, device, options):
    """Float32, from NumPy arrays to NumPy arrays."""
    import onnxruntime

    model, x = model_and_input(name)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, capabilities_of(device).compute_units
    peers = [
        onnxruntime.InferenceSession(m, settings, ["CPUExecutionProvider"]) for m in peer_models(name, model)
    ]
    feed = {peers[0].get_inputs()[0].name: x}
    session, loading = timed(lambda: clconv.onnx.InferenceSession(model, device=device))
    row = {"network": name, "input": x.shape, "load": loading + timed(lambda: session.run(None, feed))[1]}
    measure(row, session, (feed,), options)
    # The sides take turns, so that a busy moment on the machine favours neither.
    calls = [partial(side.run, None, feed) for side in (session, *peers)]
    ours, *theirs = np.min([[wall_seconds(call) for call in calls] for _ in range(ROUNDS)], 0)
    found, *expected = (call() for call in calls)
    error = max(checked_error(f"clconv on {name}", found, each, BOUNDS["float32"]) for each in expected)
    return row | {"seconds": ours, "peer": min(theirs), "error": error}


def line_of(row):
    if "failure" in row:
        return f"{row['network']} failed:\n{row['failure']}"
    seconds = row["seconds"]
    peers = "".join(f"{kind} {row[kind] * 1e3:.3f} ms  " for kind in ("eager", "compiled") if kind in row)
    return (
        f"{row['network']:20}{'×'.join(map(str, row['input'])):17}{seconds * 1e3:9.3f} ms  "
        f"peer {row['peer'] * 1e3:8.3f} ms {row['peer'] / seconds:5.2f}×  {peers}error {row['error']:.0e}  "
        f"{row['peak_bytes'] / 2**20:6.1f} MiB  first result after {row['load']:.2f} s"
    )


def new_parser(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--tune", action="store_true", help="tune each network first")
    parser.add_argument("--limit", type=int, help="for --tune: the most candidates for each layer")
    parser.add_argument("--profile", action="store_true", help="add the time of each layer to the JSON")
    parser.add_argument("--json", type=Path, metavar="FILE")
    return parser


def main():
    parser = new_parser(__doc__)
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="vit and whisper_encoder too; on a GPU, any of zoo.py"
    )
    parser.add_argument("--eager-only", action="store_true", help="on a GPU, leave out torch.compile")
    options = parser.parse_args()
    device = clconv.device(options.device)
    print(f"{device.name}, {device.driver}")
    report = {"device": device.name, "driver": device.driver, "rows": []}
    if device.kind == "cpu":
        names = options.only or CPU_MODELS
        if not set(names) <= set(CPU_CASES):
            parser.error(f"on a CPU, choose among {', '.join(CPU_CASES)}")
        if not DATA.is_dir() and any(name in real_models.MODELS for name in names):
            parser.error(f"{DATA} is absent; CLCONV_TEST_DATA names the folder of real inputs")
        if set(names) & set(TRANSFORMERS) and not all(map(find_spec, ("timm", "transformers"))):
            parser.error("those networks need timm and transformers")
        rows = (cpu_row(name, device, options) for name in names)
    else:
        rows = gpu_networks.rows(options.only or gpu_networks.NAMES, device, options)

    for row in rows:
        print(line_of(row), flush=True)
        report["rows"].append(row)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    if failed := [row["network"] for row in report["rows"] if "failure" in row]:
        sys.exit(f"no mean, since these failed: {', '.join(failed)}")
    if ratios := [row["peer"] / row["seconds"] for row in report["rows"]]:
        print(f"against the peer: geometric mean {geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
