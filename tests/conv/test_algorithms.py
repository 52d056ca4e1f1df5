"""The properties that every convolution algorithm must have."""

import zlib

import numpy as np
import pytest

from clconv.ops.conv.algorithms import ALGORITHMS
from convolutions import ROUNDS, check, random_choice

NEEDS_TENSOR_CORES = {"Mma", "Wgmma", "Stem"}
NEEDS_SUBGROUPS = {"Subgroup"}


def label(algorithm):
    return type(algorithm).__name__


def is_hopper(device):
    return device._handle.compute_capability_major_nv == 9


def check_random_case(request, algorithm, seed, tiny):
    """Runs on the first kind of device whose kernels these are."""
    for fixture in ["nvidia"] if label(algorithm) in NEEDS_TENSOR_CORES else ["gpu", "cpu"]:
        device = request.getfixturevalue(fixture)
        rng = np.random.default_rng([zlib.crc32(label(algorithm).encode()), seed])
        if found := random_choice(rng, algorithm, device, tiny):
            check(found[0], algorithm, device, found[1], seed)
            return
    if label(algorithm) in NEEDS_SUBGROUPS or (label(algorithm) == "Wgmma" and not is_hopper(device)):
        pytest.skip(f"no device here can run {algorithm.name}")
    pytest.fail(f"{label(algorithm)} refuses every case")


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8 * ROUNDS))
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=label)
def test_random_cases_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=False)


@pytest.mark.oclgrind
@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=label)
def test_tiny_cases_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=True)
