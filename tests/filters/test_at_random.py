"""A long comparison with SciPy: random types, shapes, origins and modes, for every algorithm on several devices."""

import numpy as np
import pytest
import scipy.ndimage

from clconv import ndimage
from clconv.runtime.device import restricted
from convolutions import ROUNDS
from filter_references import DEVICES, MODES, assert_rounds_to, hard_array
from hard_data import KINDS


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12 * ROUNDS))
@pytest.mark.parametrize("name", DEVICES)
def test_every_algorithm_that_takes_it(name, seed, request):
    kind, limits = DEVICES[name]
    device = restricted(request.getfixturevalue(kind), kind=kind, **limits)
    rng = np.random.default_rng([seed, len(name)])
    dtype = rng.choice(
        ["uint8", "uint8", "int8", "uint16", "int16", "float16", "float32", "float32", "float64"]
    )
    shape = rng.integers(1, 90), rng.integers(1, 700), rng.choice([1, 2, 3, 4, 7])
    image = hard_array(shape, dtype, KINDS[seed // 2 % len(KINDS)], seed)
    if image.dtype.kind == "f":
        image.flat[rng.integers(image.size)] = np.nan
    sizes = rng.integers(1, rng.choice([6, 14, 90]), 2) | rng.integers(2)
    origins = [rng.integers(-(size // 2), (size + 1) // 2) * (seed % 2) for size in sizes]
    modes = list(rng.choice(MODES[:5], 2))
    expected, scale = image.astype(np.float64), np.abs(image.astype(np.float64))
    for axis, size in enumerate(sizes):
        options = {"mode": modes[axis], "cval": 3, "origin": origins[axis]}
        expected = scipy.ndimage.correlate1d(expected, np.ones(size) / size, axis, **options)
        scale = scipy.ndimage.correlate1d(scale, np.ones(size) / size, axis, **options)

    ran = 0
    for algorithm in "fused", "shuffle", "mma", "two_pass", "box", "running_box":
        options = {"mode": modes, "cval": 3, "origin": origins, "axes": (0, 1)}
        try:
            result = ndimage.uniform_filter(image, sizes, **options, device=device, algorithm=algorithm)
        except NotImplementedError:
            continue
        assert_rounds_to(result, expected, scale)
        ran += 1
    assert ran
