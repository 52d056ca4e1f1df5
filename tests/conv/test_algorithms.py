"""The properties that every convolution algorithm must have."""

import zlib

import numpy as np
import pytest

from clconv.ops.conv.forward.algorithms import ALGORITHMS
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.drivers import cl
from convolutions import ROUNDS, check, random_case, random_choice

FIXTURES = {
    "Mma": ["nvidia"],
    "Wgmma": ["nvidia"],
    "Stem": ["nvidia"],
    "SlicedK": ["nvidia"],
    "Grouped": ["nvidia"],
    "Halo": ["nvidia"],
    "MatrixUnitConv": ["real_unit"],
}
NEEDS_SUBGROUPS = {"Subgroup"}
FOR_VOLUMES = [algorithm for algorithm in ALGORITHMS if 3 in algorithm.ranks]


def label(algorithm):
    return type(algorithm).__name__


def is_hopper(device):
    return device._handle.compute_capability_major_nv == 9


def check_random_case(request, algorithm, seed, tiny, rank=2):
    """Runs on the first kind of device whose kernels these are."""
    for fixture in FIXTURES.get(label(algorithm), ["gpu", "cpu"]):
        device = request.getfixturevalue(fixture)
        rng = np.random.default_rng([zlib.crc32(label(algorithm).encode()), seed])
        if found := random_choice(rng, algorithm, device, tiny, rank):
            check(found[0], algorithm, device, found[1], seed)
            return
    if label(algorithm) in NEEDS_SUBGROUPS or (
        label(algorithm) in ("Wgmma", "Halo") and not is_hopper(device)
    ):
        pytest.skip(f"no device here can run {algorithm.name}")
    pytest.fail(f"{label(algorithm)} refuses every case")


@pytest.mark.kernels
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 8 * ROUNDS))]
)
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=label)
def test_random_cases_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=False)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6 * ROUNDS))]
)
@pytest.mark.parametrize("algorithm", FOR_VOLUMES, ids=label)
def test_random_volumes_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=False, rank=3)


@pytest.mark.oclgrind
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("algorithm", FOR_VOLUMES, ids=label)
def test_tiny_volumes_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=True, rank=3)


@pytest.mark.oclgrind
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=label)
def test_tiny_cases_match_pytorch(request, algorithm, seed):
    check_random_case(request, algorithm, seed, tiny=True)


@pytest.fixture(scope="module", params=[(32 * 1024, 256), (16 * 1024, 64)], ids=["32 KB", "16 KB"])
def small_gpu(request, gpu):
    """Stands in for the GPUs that cannot be tried."""
    local_bytes, max_group = request.param
    hidden = "half", "images", "subgroups", "ptx", "float64"
    return restricted(
        gpu, hide=hidden, kind="gpu", local_bytes=local_bytes, max_group=max_group, compute_units=6
    )


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_a_small_gpu_runs_any_case_within_its_limits(small_gpu, seed):
    rng, limits = np.random.default_rng(seed), capabilities_of(small_gpu)
    case = next(case for case in iter(lambda: random_case(rng), None) if case.dtype != "float64")
    plan = check(
        case, choices(case.problem(), limits)[0].algorithm, small_gpu, int(rng.integers(1 << 30)), seed
    )
    for kernel, launch in zip(plan._binder.kernels, plan.recipe.launches, strict=True):
        assert np.prod(launch.group_size) <= limits.max_group
        used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, small_gpu._handle)
        assert used <= limits.local_bytes + 128  # drivers add a little of their own
