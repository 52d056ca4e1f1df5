"""Arrays of the kinds on which numerical shortcuts go wrong. Zero-mean random data hides most such faults."""

import numpy as np

KINDS = ("normal", "sparse", "one-signed", "offset", "whole", "outlier")


def is_simulator(device):
    """Oclgrind is slow, and looks for races and stray accesses. The tests of values run on a real driver as well."""
    return "Oclgrind" in device.name


def kinds_on(device):
    return KINDS[:2] if is_simulator(device) else KINDS


def draw(rng, shape, kind, dtype=np.float32):
    """An array of a float type, with values that float16 can hold.

    - sparse: zero, but for a box of dense values and a few single ones, like a mask or a black background.
    - one-signed: what a ReLU leaves.
    - offset: a mean of 100 deviations.
    - whole: whole numbers from -4 to 4.
    - outlier: one value of 1,000 deviations, which lies first, last, in the middle or anywhere.
    """
    values = rng.standard_normal(shape)
    if kind == "sparse":
        values = np.where(_box(rng, values.shape) | (rng.random(shape) < 2 / max(values.size, 1)), values, 0)
    elif kind == "one-signed":
        values = np.abs(values)
    elif kind == "offset":
        values = values + 100
    elif kind == "whole":
        values = rng.integers(-4, 5, shape)
    elif kind == "outlier" and values.size:
        middle = np.ravel_multi_index([length // 2 for length in values.shape], values.shape)
        values.flat[rng.choice([0, values.size - 1, middle, rng.integers(values.size)])] = 1000
    else:
        assert kind in KINDS, kind
    return np.asarray(values, dtype)


def _box(rng, shape):
    """True in one box, which spans at most about half of each of the last two axes."""
    box = np.zeros(shape, bool)
    starts = [rng.integers(max(length, 1)) for length in shape[-2:]]
    box[
        ...,
        *[slice(start, start + 1 + length // 2) for start, length in zip(starts, shape[-2:], strict=True)],
    ] = True
    return box
