"""Leela Zero networks with seeded weights: as a file's lines, and as a plain PyTorch function of those lines."""

import numpy as np


def random_lines(blocks, channels, size=19, seed=0):
    """The arrays of a weights file, in order. Their scales keep activations near 1 at any depth."""
    rng, lines = np.random.default_rng(seed), []

    def add(array):
        lines.append(array.astype(np.float32))

    def layer(*shape, gain=1.4):
        add(rng.standard_normal(shape, np.float32) * gain / np.sqrt(np.prod(shape[1:])))
        add(rng.normal(0, 0.1, shape[0]))
        if len(shape) == 4:
            add(rng.normal(0, 0.1, shape[0]))
            add(rng.uniform(0.7, 1.4, shape[0]))

    layer(channels, 18, 3, 3)
    for _ in range(blocks):
        layer(channels, channels, 3, 3)
        layer(channels, channels, 3, 3, gain=0.3)
    layer(2, channels, 1, 1)
    layer(size * size + 1, 2 * size * size)
    layer(1, channels, 1, 1)
    lines[-4] = np.abs(lines[-4]) / np.float32(np.sqrt(channels))  # or its one plane may be all zero
    layer(256, size * size)
    layer(1, 256, gain=0.5)
    return lines


def as_text(lines, version=1, ending="\n"):
    rows = (" ".join(map("{:.9g}".format, line.ravel().tolist())) for line in lines)
    return ending.join([str(version), *rows, ""])


def write(path, lines):
    """Quickly, and to five decimals. It returns the lines as they were written."""
    written = []
    with path.open("wb") as file:
        file.write(b"1\n")
        for line in lines:
            units = np.rint(np.clip(line, -9, 9) * 1e5).astype(np.int32)
            text, left = (
                np.tile(np.frombuffer(b"+0.00000 ", np.uint8), (units.size, 1)),
                np.abs(units).ravel(),
            )
            text[:, 0] = np.where(units.ravel() < 0, ord("-"), ord("+"))
            for column in (7, 6, 5, 4, 3, 1):
                left, digit = np.divmod(left, 10)
                text[:, column] = ord("0") + digit
            file.write(text.tobytes() + b"\n")
            written.append((units / 1e5).astype(np.float32))
    return written


def torch_network(lines, dtype, device="cpu", convolve=None):
    """A function from planes to the policy and the win rate. `convolve(x, weight, bias, skip)` ends in a ReLU."""
    import torch
    from torch.nn import functional

    def plain(x, weight, bias, skip):
        y = functional.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)
        return (y if skip is None else y.add_(skip)).relu_()

    arrays, layers = iter(torch.tensor(line, dtype=torch.float64) for line in lines), []
    for weight in arrays:
        bias = next(arrays)
        if weight.ndim == 4:
            mean, scale = next(arrays), (next(arrays) + 1e-5).rsqrt()
            weight = (weight * scale[:, None, None, None]).contiguous(memory_format=torch.channels_last)
            bias = (bias - mean) * scale
        layers.append((weight.to(device, dtype), bias.to(device, dtype)))
    stem, *tower, policy, moves, value, hidden, last = layers
    convolve = convolve or plain

    def forward(planes):
        x = plain(planes, *stem, None)
        for first, second in zip(tower[::2], tower[1::2], strict=True):
            x = convolve(convolve(x, *first, None), *second, x)
        logits = functional.linear(plain(x, *policy, None).flatten(1), *moves)
        score = functional.linear(
            functional.linear(plain(x, *value, None).flatten(1), *hidden).relu_(), *last
        )
        return logits.softmax(1), (1 + score.tanh()[:, 0]) / 2

    return forward
