"""The kernel for convolution groups of 8 to 24 channels, on emulated tensor cores and on real ones."""

from dataclasses import replace

import pytest

from clconv.ops.conv.forward.gpu import Grouped
from clconv.ops.conv.forward.gpu.grouped import Tile
from clconv.runtime.device import capabilities_of
from convolutions import Case, check

#: None has a whole number of tiles along any axis, or of work-groups across its groups.
CASES = {
    "8": Case(
        2, 8, 8, (9, 10), groups=11, dtype="float16", residual="full", activation="prelu", precision="exact"
    ),
    "16 to 8, strided": Case(
        1, 16, 8, (17, 12), stride=(2, 2), groups=5, dtype="bfloat16", output_layout="nchw"
    ),
    "24": Case(1, 24, 24, (8, 9), groups=3, dtype="float16", input_layout="aligned inside"),
    "8 to 16, dilated": Case(1, 8, 16, (9, 19), (2, 5), dilation=(3, 2), groups=3, dtype="float16"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_emulated(emulated, name):
    check(CASES[name], Grouped(), emulated, Tile(4, 8))


@pytest.mark.parametrize("name", CASES)
def test_each_tile(nvidia, name):
    case = replace(CASES[name], size=(31, 37))
    tiles = list(Grouped().settings(case.problem(), capabilities_of(nvidia)))
    for tile in tiles if name == "8" else tiles[:1]:
        check(case, Grouped(), nvidia, tile)
