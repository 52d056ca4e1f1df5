"""The forward kernels for matrix units, on the emulated unit. `test_tensor_cores.py` runs them on a real one."""

from dataclasses import replace

import numpy as np
import pytest

from clconv.ops.conv.forward.gpu import Mma, SlicedK, Stem
from clconv.runtime.device import capabilities_of
from convolutions import ROUNDS, Case, check, random_choice

pytestmark = pytest.mark.thorough

HALF, TF32, STRICT = {"dtype": "float16"}, {"precision": "high"}, {}


@pytest.mark.parametrize("types", [HALF, TF32], ids=["float16", "tf32"])
def test_mma_with_overhanging_tiles_and_a_split(emulated, types):
    case = Case(2, 37, 43, (5, 7), groups=2, residual="full", activation="prelu", **types)
    candidates = [c.parameters for c in Mma().candidates(case.problem(), capabilities_of(emulated))]
    check(case, Mma(), emulated, min(candidates)._replace(split_k=1))
    check(
        replace(case, stride=(2, 1), input_layout="nchw"),
        Mma(),
        emulated,
        max(candidates)._replace(split_k=3),
    )


@pytest.mark.parametrize("types", [HALF, TF32, STRICT], ids=["float16", "tf32", "strict"])
def test_a_stem(emulated, types):
    case = Case(1, 3, 19, (21, 23), (5, 5), (2, 2), ((2, 2), (2, 1)), input_layout="nchw", activation="relu")
    check(replace(case, **types), Stem(), emulated)


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.parametrize("algorithm", [Mma(), Stem(), SlicedK()], ids=["mma", "stem", "sliced_k"])
@pytest.mark.usefixtures("unoptimised_emulation")
def test_random_cases(emulated, algorithm, seed):
    case, candidate = random_choice(np.random.default_rng(seed), algorithm, emulated, tiny=True)
    check(case, algorithm, emulated, candidate, seed)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("algorithm", [Mma(), Stem(), SlicedK()], ids=["mma", "stem", "sliced_k"])
def test_random_volumes(emulated, algorithm, seed):
    case, candidate = random_choice(np.random.default_rng(seed), algorithm, emulated, tiny=True, rank=3)
    check(case, algorithm, emulated, candidate, seed)


def test_a_stem_for_a_signal(emulated):
    case = Case(2, 1, 19, (1, 700), (1, 10), (1, 5), ((0, 0), (3, 0)), **HALF)
    tiles = Stem().settings(case.problem(), capabilities_of(emulated))
    check(case, Stem(), emulated, next(tile for tile in tiles if tile.height == 1))


@pytest.mark.parametrize(
    ("types", "tile"), [(HALF, (32, 32, 2)), (TF32, (16, 16, 8))], ids=["float16", "tf32"]
)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_sliced_k_over_several_rounds_and_tiles(emulated, types, tile):
    case = Case(1, 53, 22, (5, 7), groups=2, residual="full", activation="prelu", **types)
    check(
        case,
        SlicedK(),
        emulated,
        next(t for t in SlicedK().settings(case.problem(), capabilities_of(emulated)) if t == tile),
    )
