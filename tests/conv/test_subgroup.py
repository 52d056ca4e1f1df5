"""Each way that `subgroup` has of sharing inputs and of reading weights."""

import numpy as np
import pytest

import clconv
from clconv.core.source import expanded
from clconv.ops.conv.forward.gpu.subgroup import Block, Subgroup
from clconv.runtime.device import capabilities_of, restricted
from convolutions import ROUNDS, Case, check, random_choice

PATHS = {
    "blocks, fixed size": (),
    "blocks, any size": ("required_subgroup_size",),
    "broadcast, fixed size": ("intel_subgroups",),
    "broadcast, any size": ("intel_subgroups", "required_subgroup_size"),
}
ODD = Case(batch=3, in_channels=19, out_channels=37, size=(5, 11), residual="full", activation="prelu")


@pytest.fixture(scope="module")
def variant(gpu):
    if not capabilities_of(gpu).has("subgroups"):
        pytest.skip("this device has no sub-groups")
    return lambda *hidden, **limits: restricted(gpu, hide=hidden, kind="gpu", **limits)


@pytest.mark.kernels
@pytest.mark.parametrize("path", PATHS)
def test_each_path(variant, path):
    device = variant(*PATHS[path])
    sharers = 16 if capabilities_of(device).has("required_subgroup_size") else 8
    plan = check(ODD, Subgroup(), device, Block(2, 4, 2, 16, sharers))
    assert ("block_read" in expanded(plan.recipe.launches[0].source)) == capabilities_of(device).has(
        "intel_subgroups"
    )


@pytest.mark.kernels
def test_sub_groups_too_small_to_hold_a_patch(variant):
    check(ODD, Subgroup(), variant(*PATHS["broadcast, any size"]), Block(2, 4, 2, 16, 32))


@pytest.mark.kernels
def test_the_unrolled_form_that_gpus_get(variant):
    case = Case(in_channels=3, out_channels=20, taps=(2, 7), stride=(1, 2), size=(3, 12), dtype="float16")
    device = variant(vector_width=1)
    check(case, Subgroup(), device, Block(1, 4, 2, 16, 16))


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6 * ROUNDS))
@pytest.mark.parametrize("path", PATHS)
def test_random_cases_on_each_path(variant, path, seed):
    device = variant(*PATHS[path])
    case, candidate = random_choice(np.random.default_rng([len(path), seed]), Subgroup(), device)
    check(case, Subgroup(), device, candidate, seed)


def test_it_raises_without_sub_groups(gpu):
    x, weight = np.ones((1, 4, 5, 5), np.float32), np.ones((4, 4, 3, 3), np.float32)
    with pytest.raises(NotImplementedError, match="subgroup needs sub-groups"):
        clconv.conv2d(x, weight, algorithm="subgroup", device=restricted(gpu, hide=("subgroups",)))
