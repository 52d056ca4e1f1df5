"""What the planner promises, checked without running a kernel."""

from dataclasses import replace

import numpy as np
import pytest

from clconv.cli.layers import read_layers
from clconv.core import architectures
from clconv.core.capabilities import Capabilities
from clconv.core.layout import round_up
from clconv.core.recipe import storage_bytes
from clconv.ops.conv.forward.algorithms import ALGORITHMS
from clconv.planning.choice import choices
from clconv.planning.planner import choose
from clconv.runtime.device import restricted
from convolutions import Case, random_case
from modes import MODES, conv_problem

AMPERE = frozenset({"float64", "images", "ptx", "mma"})
HOPPER = Capabilities(
    "gpu",
    132,
    1.98e9,
    1,
    16,
    224 * 1024,
    1024,
    2**34,
    (2**15, 2**15),
    AMPERE | {"wgmma", "large_local"},
    architecture=architectures.HOPPER,
)
AVX512 = replace(
    HOPPER, kind="cpu", compute_units=64, vector_width=16, vector_registers=32, features=frozenset()
)
DEVICES = {
    "hopper": HOPPER,
    "ampere": replace(
        HOPPER, compute_units=28, local_bytes=48 * 1024, features=AMPERE, architecture=architectures.AMPERE
    ),
    "mobile": replace(
        HOPPER,
        compute_units=2,
        local_bytes=16 * 1024,
        max_group=64,
        features=frozenset({"images"}),
        architecture=architectures.UNKNOWN_GPU,
    ),
    "avx512": AVX512,
    "neon": replace(AVX512, compute_units=4, vector_width=4),
}
EXTREMES = (
    Case(in_channels=1, out_channels=1, size=(1, 1), taps=(1, 1), padding=((0, 0), (0, 0))),
    Case(in_channels=70_000, out_channels=3, size=(3, 3), dtype="float16"),
    Case(in_channels=3, out_channels=70_000, size=(3, 3)),
    Case(in_channels=64, out_channels=64, size=(40, 40), taps=(31, 31), dtype="float16"),
    Case(in_channels=16, out_channels=24, size=(1, 50_000), taps=(1, 1025), padding=((0, 0), (512, 512))),
    Case(in_channels=64, out_channels=64, size=(9, 900), dilation=(1, 400), padding=((1, 1), (400, 400))),
    Case(batch=100_000, in_channels=8, out_channels=8, size=(200, 200), stride=(7, 1), groups=50),
)


@pytest.mark.parametrize("name", DEVICES)
def test_an_algorithm_that_does_not_refuse_has_recipes_within_the_devices_limits(name):
    device, rng = DEVICES[name], np.random.default_rng(0)
    for case in (*EXTREMES, *(random_case(rng) for _ in range(40))):
        problem = case.problem()
        assert choices(problem, device)[0].algorithm.is_default_on(device), case
        for algorithm in (a for a in ALGORITHMS if a.refusal(problem, device) is None):
            candidates = sorted(algorithm.candidates(problem, device), key=lambda c: c.seconds)
            assert candidates, f"{algorithm.name} has no candidate for {case}"
            assert all(0 < candidate.seconds < np.inf for candidate in candidates)
            for launch in algorithm.recipe(problem, device, candidates[0].parameters).launches:
                assert np.prod(launch.group_size) <= device.max_group
                assert min(launch.groups) > 0


@pytest.mark.parametrize("name", ["hopper", "ampere", "avx512"])
def test_no_scratch_is_an_im2col_buffer(name):
    """One re-laid copy of the input at most, besides a split's partial sums and a core's cache of staged rows."""
    device = DEVICES[name]
    for layer in read_layers():
        problem = conv_problem(layer, MODES["float16"])
        copy = problem.input.nbytes // problem.in_channels * round_up(problem.in_channels, 8)
        limits = {
            "reordered input": copy,
            "partials": device.compute_units * 2**19,
            "slabs": device.compute_units * 2**21,
        }
        for choice in choices(problem, device):
            if choice.algorithm.name in ("direct", "implicit_gemm", "mma", "wgmma", "stem", "sliced_k"):
                for scratch in choice.recipe(problem, device).scratch:
                    assert storage_bytes(scratch.storage) <= limits[scratch.name], f"{choice} on {layer}"


@pytest.mark.parametrize("name", [pytest.param("hopper", marks=pytest.mark.thorough), "avx512"])
def test_new_image_sizes_seldom_need_new_kernels_and_cost_little_speed(device, name):
    simulated = restricted(device)
    simulated._backend.capabilities = capabilities = DEVICES[name]
    scales, seen, picks = np.random.default_rng(0).uniform(0.7, 3, (16, 2)), set(), {}
    layers = [layer._replace(batch=1) for layer in read_layers()[:33:4]]
    for layer in layers:
        for down, across in scales:
            resized = layer._replace(height=int(layer.height * down), width=int(layer.width * across))
            problem = conv_problem(resized, MODES["float16"])
            picks[problem] = choice = choose(problem, simulated)[0]
            assert choice.seconds <= 1.15 * choices(problem, capabilities)[0].seconds
            seen.add(tuple(choice.recipe(problem, capabilities).sources))
    assert len(seen) - len(layers) <= 0.15 * len(picks)
    assert all(choose(problem, simulated)[0] == choice for problem, choice in picks.items())
