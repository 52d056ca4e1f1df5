"""Checks and times the gradients of single layers, beside cuDNN on a GPU or oneDNN on a CPU.

    python benchmarks/training.py
    python benchmarks/training.py input weight --set volume video audio

A GPU runs them in float16, and a CPU in float32. Ratios are the peer's time over clconv's.
"""

import argparse
import gc
import json
from pathlib import Path

import clconv
import peers
import training_layers
from clconv.cli.layers import chosen_layers
from clconv.planning import tuner
from timing import geometric_mean

PARTS = "input", "weight"


def compare_layers(of, device, options):
    layers = chosen_layers(options.layers, options.set, device.kind)
    dtype, rows = "float16" if device.kind == "gpu" else "float32", []
    tuner.precompile([training_layers.problem_for(of, layer, dtype) for layer in layers], device, 1)
    print(f"\nThe {of} gradient in {dtype}\n{'layer':36}{'clconv µs':>11}{'peer µs':>11}{'ratio':>7}")
    for layer in layers:
        ours, theirs = training_layers.measure(of, layer, dtype, device, options.rounds)
        rows.append({"set": layer.set, "layer": str(layer), "clconv": ours, "peer": theirs})
        print(f"{layer!s:36}{ours * 1e6:11.1f}{theirs * 1e6:11.1f}{theirs / ours:7.2f}", flush=True)
    for name in (*dict.fromkeys(layer.set for layer in layers), "all"):
        ratios = [row["peer"] / row["clconv"] for row in rows if name in (row["set"], "all")]
        print(
            f"{name}: geometric mean {geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--layers", type=Path, help="a CSV file; the 50 benchmark layers by default")
    parser.add_argument(
        "--set", nargs="+", default=[], help="only these sets; volume, video and audio run only if named"
    )
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is timed")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    gc.freeze()  # each capture of a CUDA graph collects garbage, which would walk all of PyTorch
    device = clconv.device()
    results = {"device": f"{device.name} ({device.driver})", "peer": peers.name_of(device.kind)}
    print(f"{results['device']} against {results['peer']}")
    for part in options.parts or PARTS:
        results[part] = compare_layers(part, device, options)
        if options.json:
            options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
