"""Prints each algorithm's scratch memory on the benchmark layers, for the devices that `sweep.py` last measured.

    python benchmarks/scratch.py

It reads the recipes, so it needs neither device.
"""

import statistics
from collections import defaultdict

from clconv.cli.layers import read_layers
from clconv.planning.choice import choices
from measurements import read_sweeps
from modes import MODES, conv_problem


def scratch_bytes(device):
    """By algorithm: what its likeliest candidate takes, for each layer and precision that it can run."""
    found = defaultdict(list)
    for mode in ("float16", "float32") if device.kind == "gpu" else ("float32",):
        for layer in read_layers():
            problem = conv_problem(layer.on(device.kind), MODES[mode])
            likeliest = {choice.algorithm.name: choice for choice in reversed(choices(problem, device))}
            for name, choice in likeliest.items():
                found[name].append(choice.recipe(problem, device).scratch_bytes)
    return found


def main():
    print("| Device | Algorithm | Median, MiB | Largest, MiB |\n|---|---|---|---|")
    for kind in ("cpu", "gpu"):
        device = max((sweep.device for sweep in read_sweeps(kind)), key=lambda device: len(device.features))
        for name, sizes in sorted(scratch_bytes(device).items()):
            print(
                f"| {kind} | `{name}` | {statistics.median(sizes) / 2**20:.1f} | {max(sizes) / 2**20:.1f} |"
            )


if __name__ == "__main__":
    main()
