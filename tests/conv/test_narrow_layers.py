"""The kernels for small groups and for few output channels, on emulated tensor cores and on real ones."""

from dataclasses import replace

import pytest

from clconv.ops.conv.forward.gpu import Grouped, Halo
from clconv.runtime.device import capabilities_of, restricted
from convolutions import Case, check

EPILOGUE = {"residual": "full", "activation": "prelu", "precision": "exact"}
VOLUME = {"taps": (3, 2, 3), "stride": (1, 1, 1), "padding": ((1, 2), (0, 1), (2, 1)), "dilation": (2, 1, 2)}
#: Each with a tile for the emulation. None has a whole number of tiles along any axis, or across its groups.
CASES = {
    "groups of 8": (Grouped(), (4, 8), Case(2, 8, 8, (9, 10), groups=11, **EPILOGUE)),
    "16 to 8, strided": (
        Grouped(),
        (7, 7),
        Case(1, 16, 8, (17, 12), stride=(2, 2), groups=5, output_layout="nchw"),
    ),
    "groups of 24": (Grouped(), (4, 8), Case(1, 24, 24, (8, 9), groups=3, input_layout="aligned inside")),
    "8 to 16, dilated": (Grouped(), (4, 8), Case(1, 8, 16, (9, 19), (2, 5), dilation=(3, 2), groups=3)),
    "40 to 27": (Halo(), (1, 2, 2), Case(3, 40, 27, (11, 19), **EPILOGUE)),
    "a volume": (Halo(), (1, 1, 2), Case(1, 8, 3, (4, 9, 10), input_layout="aligned inside", **VOLUME)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_emulated(emulated, name):
    algorithm, tile, case = CASES[name]
    case = replace(case, dtype="bfloat16" if "strided" in name else "float16")
    tiles = list(algorithm.settings(case.problem(), capabilities_of(emulated)))
    check(case, algorithm, emulated, tiles[tiles.index(tile)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_on_tensor_cores(nvidia, name, dtype):
    """With few cores, a persistent work-group gets several tiles."""
    nvidia = restricted(nvidia, compute_units=5)
    algorithm, _, case = CASES[name]
    case = replace(case, dtype=dtype, size=(*case.size[:-2], 35, 43))
    if refusal := algorithm.refusal(case.problem(), capabilities_of(nvidia)):
        pytest.skip(f"{algorithm.name} {refusal}")
    tiles = list(algorithm.settings(case.problem(), capabilities_of(nvidia)))
    for tile in tiles[::2] if case.residual and dtype == "float16" else tiles[:1]:
        check(case, algorithm, nvidia, tile)
