"""The properties that every algorithm for a gradient must have."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from clconv.ops.conv.transposed import algorithms as transposed
from clconv.ops.conv.transposed.polyphase import Polyphase
from clconv.ops.conv.weight_gradient import algorithms as weight_gradient
from clconv.ops.conv.weight_gradient.gpu import tensor_cores
from clconv.runtime.device import capabilities_of
from convolutions import ROUNDS, Case
from gradients import case_for, check_gradient, input_problem, weight_problem

ALGORITHMS = [("weight", a) for a in weight_gradient.ALGORITHMS] + [
    ("input", a) for a in transposed.ALGORITHMS if a.name not in ("subgroup", "image")
]
FOR_VOLUMES = [(of, a) for of, a in ALGORITHMS if 3 in getattr(a, "inner", a).ranks]
FIXTURES = {
    "mma": "nvidia",
    "wgmma": "nvidia",
    "stem": "nvidia",
    "sliced_k": "nvidia",
    "grouped": "nvidia",
    "halo": "nvidia",
    "polyphase": "nvidia",
    "depthwise_phases": "gpu",
    "matrix_unit": "real_unit",
}

#: What random cases seldom are: shared rows, bundles, folded taps, swapped operands and many splits.
HALF = {"dtype": "float16", "batch": 3, "size": (13, 18)}
TENSOR_CASES = [
    Case(in_channels=72, out_channels=40, **HALF),
    Case(in_channels=1, out_channels=1, groups=48, **HALF),
    Case(in_channels=3, out_channels=24, taps=(5, 7), stride=(2, 2), padding=((2, 2), (3, 3)), **HALF),
    Case(in_channels=136, out_channels=1, input_layout="nchw", **HALF),
    Case(in_channels=128, out_channels=192, taps=(1, 1), padding=((0, 0), (0, 0)), **HALF),
    Case(
        in_channels=20,
        out_channels=70,
        stride=(2, 1),
        dilation=(1, 2),
        padding=((0, 1), (1, 3)),
        groups=2,
        **HALF,
    ),
]
VOLUME = Case(
    2, 24, 16, (5, 4, 7), (2, 3, 3), (2, 1, 1), ((1, 2), (1, 1), (1, 1)), (2, 1, 1), dtype="float16"
)


def label(value):
    return value if isinstance(value, str) else type(getattr(value, "inner", value)).__name__


def check_random_case(request, of, algorithm, seed, tiny, rank=2):
    """Runs on the kind of device whose kernels these are."""
    home = type(getattr(algorithm, "inner", algorithm)).__module__
    is_gpus = ".gpu." in home or (".cpu." not in home and seed % 2)
    kind = "cpu" if ".cpu." in home else FIXTURES.get(algorithm.name, "gpu" if is_gpus else "cpu")
    device = request.getfixturevalue(kind)
    needs_hopper = kind != "cpu" and algorithm.name in ("wgmma", "halo", "polyphase")
    if needs_hopper and not capabilities_of(device).has("wgmma"):
        pytest.skip("needs a Hopper GPU")
    rng = np.random.default_rng([zlib.crc32((of + label(algorithm)).encode()), seed])
    case = case_for(rng, algorithm, weight_problem if of == "weight" else input_problem, device, tiny, rank)
    check_gradient(of, case, algorithm, device, lambda settings: settings[rng.integers(len(settings))])


@pytest.mark.kernels
@pytest.mark.parametrize(("of", "algorithm"), ALGORITHMS[: len(weight_gradient.ALGORITHMS)], ids=label)
@pytest.mark.parametrize("seed", range(2))
def test_weight_gradients_match_pytorch(request, of, algorithm, seed):
    check_random_case(request, of, algorithm, seed, tiny=False)


@pytest.mark.thorough
@pytest.mark.parametrize(("of", "algorithm"), ALGORITHMS, ids=label)
@pytest.mark.parametrize("seed", range(2, 2 + 2 * ROUNDS))
def test_more_gradients_match_pytorch(request, of, algorithm, seed):
    check_random_case(request, of, algorithm, seed, tiny=False)


@pytest.mark.thorough
@pytest.mark.parametrize(("of", "algorithm"), FOR_VOLUMES, ids=label)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 3 * ROUNDS))]
)
def test_gradients_of_volumes_match_pytorch(request, of, algorithm, seed):
    check_random_case(request, of, algorithm, seed, tiny=False, rank=3)


@pytest.mark.oclgrind
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("of", "algorithm"), [*ALGORITHMS[:5], ALGORITHMS[len(weight_gradient.ALGORITHMS)]], ids=label
)
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_tiny_gradients_match_pytorch(request, of, algorithm, seed):
    check_random_case(request, of, algorithm, seed, tiny=True)


@pytest.mark.parametrize("algorithm", [tensor_cores.Mma(), tensor_cores.Wgmma()], ids=label)
@pytest.mark.parametrize("case", [*TENSOR_CASES, VOLUME], ids=range(len(TENSOR_CASES) + 1))
def test_every_tile_of_the_tensor_cores(nvidia, algorithm, case):
    if algorithm.refusal(weight_problem(case), capabilities_of(nvidia)):
        pytest.skip("needs a Hopper GPU")
    for number in range(0, 12, 3):
        check_gradient("weight", case, algorithm, nvidia, lambda found, n=number: found[-1 - n % len(found)])


@pytest.mark.parametrize("algorithm", [tensor_cores.Mma(), tensor_cores.Wgmma()], ids=label)
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=str(i), marks=pytest.mark.slow if i > 2 else pytest.mark.thorough)
        for i, case in enumerate(TENSOR_CASES)
    ],
)
def test_tensor_core_kernels_by_emulation(emulated, algorithm, case):
    def richest(found):
        return max(found, key=lambda tile: (tile.shares_rows, tile.swapped, tile.channels))

    for pick in min, richest:
        check_gradient("weight", replace(case, batch=2, size=(7, 10)), algorithm, emulated, pick)


@pytest.mark.thorough
def test_a_volume_on_emulated_tensor_cores(emulated):
    check_gradient(
        "weight", VOLUME, tensor_cores.Wgmma(), emulated, lambda found: max(found, key=lambda t: t[3:])
    )


STRIDED = {
    "3x3": Case(5, 72, 136, (46, 58), stride=(2, 2), dtype="float16"),
    "empty phases": Case(3, 40, 24, (12, 18), (1, 2), (2, 3), ((0, 0), (0, 0)), dtype="float16", input_layout="nchw"),
    "4x4, strict": Case(2, 20, 37, (14, 10), (4, 4), (2, 2), groups=2, bias=False, input_layout="reversed"),
    "volume": Case(2, 16, 32, (4, 6, 9), (2, 3, 5), (2, 2, 3), ((0, 0), (1, 1), (1, 2)), (1, 1, 1), dtype="float16"),
}  # fmt: skip


@pytest.mark.parametrize("case", STRIDED.values(), ids=STRIDED)
def test_all_phases_in_one_launch(nvidia, case):
    if not capabilities_of(nvidia).has("wgmma"):
        pytest.skip("needs a Hopper GPU")
    for pick in min, max:
        check_gradient("input", case, Polyphase(), nvidia, pick)


def test_a_tile_that_is_narrowed_to_fill_one_wave(nvidia):
    if not capabilities_of(nvidia).has("wgmma"):
        pytest.skip("needs a Hopper GPU")
    algorithm, case = tensor_cores.Wgmma(), Case(3, 512, 512, (7, 7), dtype="float16")
    check_gradient(
        "weight", case, algorithm, nvidia, lambda found: min(found, key=lambda t: t.channels % 32 == 0)
    )
