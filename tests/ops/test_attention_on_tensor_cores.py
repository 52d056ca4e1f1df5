"""Attention on NVIDIA's tensor cores: on emulated ones, and each tile on real ones."""

from dataclasses import replace

import numpy as np
import pytest

from attention import KINDS, Case, check, random_tensor_core_case
from clconv.ops.attention.nvidia.flash import MmaAttention, WgmmaAttention
from clconv.runtime.device import capabilities_of
from convolutions import ROUNDS

each_unit = pytest.mark.parametrize("algorithm", [MmaAttention(), WgmmaAttention()], ids=["mma", "wgmma"])

#: Heads that end within a block of 16 columns, or span two panels; and more steps than the ring has stages.
PLAIN = Case((2,), 70, 75, 24, 72, "float16", has_log_sum_exp=True)
BIASED = Case(
    (1,), 90, 90, 72, 8, "bfloat16", bias="full", mask="transposed", is_causal=True, has_log_sum_exp=True
)


def tiles_for(case, algorithm, device):
    if refusal := algorithm.refusal(case.problem(), capabilities_of(device)):
        pytest.skip(f"{algorithm.name} {refusal}")
    return [c.parameters for c in algorithm.candidates(case.problem(), capabilities_of(device))]


@each_unit
@pytest.mark.parametrize(
    ("case", "kinds"),
    [
        pytest.param(PLAIN, ["rising"], marks=pytest.mark.thorough, id="rising"),
        pytest.param(PLAIN, KINDS, marks=pytest.mark.slow, id="plain"),
        pytest.param(BIASED, KINDS, marks=pytest.mark.slow, id="biased"),
    ],
)
def test_emulated(emulated, algorithm, case, kinds):
    tile = next(tile for tile in tiles_for(case, algorithm, emulated) if tile[:2] == (4, 16))
    assert check(case, algorithm, emulated, [tile], kinds) is None


@each_unit
@pytest.mark.parametrize(
    "case", [replace(PLAIN, queries=201, keys=421), replace(BIASED, queries=300)], ids=str
)
def test_each_tile(nvidia, algorithm, case):
    tiles = tiles_for(case, algorithm, nvidia)
    # Every count of warps and of keys, though not every pair.
    assert check(case, algorithm, nvidia, tiles[::7] + tiles[3::7], ["normal", "rising"]) is None


@each_unit
@pytest.mark.parametrize("seed", range(8 * ROUNDS))
def test_at_random(nvidia, algorithm, seed):
    rng = np.random.default_rng(seed)
    case = random_tensor_core_case(rng, seed, widest_head=160)
    tiles = tiles_for(case, algorithm, nvidia)
    assert check(case, algorithm, nvidia, [tiles[rng.integers(len(tiles))]], seed=seed) is None
