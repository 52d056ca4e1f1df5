"""How far each algorithm strays on hard data: the largest error of one output, for 3×3 filters on 64 channels.

    python benchmarks/accuracy.py

The data is normal, with a deviation of 1, and so are the outputs. Each filter sums to zero, so that an offset does not
reach them. The outlier's own windows are left out: their outputs are large too, and so is their rounding.
"""

import numpy as np
import torch

import clconv

SHAPE, CHANNELS = (2, 64, 56, 56), 64


def main():
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((CHANNELS, SHAPE[1], 3, 3)) / np.sqrt(SHAPE[1] * 9)
    weight = (weight - weight.mean((1, 2, 3), keepdims=True)).astype(np.float32)
    normal = rng.standard_normal(SHAPE, np.float32)
    spiked = normal.copy()
    spiked[0, 0, 27, 27] = 1e6
    inputs = {"normal": normal, "plus 1,000": normal + 1000, "one value of 10⁶": spiked}
    layers = {"exact": clconv.Conv2d(weight, precision="exact")}
    layers |= {
        name: clconv.Conv2d(weight, algorithm=name) for name in clconv.Conv2d(weight).algorithms(normal)
    }

    print(f"{clconv.device().name}\n\n| | {' | '.join(inputs)} |\n{'|---' * (len(inputs) + 1)}|")
    for name, layer in layers.items():
        cells = []
        for x in inputs.values():
            expected = torch.conv2d(torch.tensor(x).double(), torch.tensor(weight).double()).numpy()
            errors = np.abs(layer(x) - expected)
            errors[0, :, 25:28, 25:28] = 0
            cells.append(f"{errors.max():.0e}")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
