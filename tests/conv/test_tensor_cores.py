"""Layers that stretch the tensor-core kernels. A GPU run fails without tensor cores, and other runs skip."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import clconv
from clconv.ops.conv.forward.changing import Repacking
from clconv.ops.conv.forward.gpu import Mma, Stem, Wgmma
from clconv.ops.conv.forward.gpu.wgmma import Tile
from clconv.ops.conv.transposed.phases import Phased
from clconv.runtime.device import capabilities_of, restricted
from convolutions import Case, check, error, torch_conv
from gradients import check_gradient

pytestmark = pytest.mark.nvidia

NONE = (0, 0), (0, 0)
TYPES = {"float16": ("float16", "highest"), "tf32": ("float32", "high"), "strict": ("float32", "highest")}
STEMS = {
    "7x7": Case(2, 3, 64, (75, 62), (7, 7), (2, 2), ((3, 3), (3, 3)), input_layout="nchw"),
    "11x11": Case(2, 3, 96, (83, 71), (11, 11), (4, 4), NONE),
}
LAYERS = STEMS | {
    "odd channels": Case(3, 37, 131, (17, 23), residual="full"),
    "many tiles to a group": Case(9, 64, 72, (97, 101), activation="relu", residual="out"),
}
SPLIT = Case(1, 328, 100, (7, 9), residual="out", activation="prelu")


def typed(case, name):
    return replace(case, dtype=TYPES[name][0], precision=TYPES[name][1])


@pytest.fixture(scope="module")
def hopper(nvidia):
    if nvidia._handle.compute_capability_major_nv != 9:
        pytest.skip("wgmma needs Hopper")
    assert capabilities_of(nvidia).has("wgmma")
    return nvidia


@pytest.fixture(params=[f"{a} {t}" for a in ("mma", "wgmma") for t in TYPES if (a, t) != ("mma", "strict")])
def unit(request, nvidia):
    """An algorithm, a type, and a device for them."""
    name, kind = request.param.split()
    if name == "wgmma":
        return Wgmma(), kind, request.getfixturevalue("hopper")
    return Mma(), kind, restricted(nvidia, hide=("large_local",))


@pytest.mark.parametrize("layer", LAYERS)
def test_awkward_layers(unit, layer):
    algorithm, kind, device = unit
    check(typed(LAYERS[layer], kind), algorithm, device)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("layer", STEMS)
def test_stems(nvidia, layer, kind):
    check(typed(STEMS[layer], kind), Stem(), nvidia)


def test_a_split_depth_takes_one_launch_and_gives_the_same_bits(unit):
    algorithm, kind, device = unit
    case = typed(SPLIT, kind)
    candidates = algorithm.candidates(case.problem(), capabilities_of(device))
    tiles = {c.parameters.split_k: c.parameters for c in candidates if c.parameters.split_k > 1}
    assert len(tiles) > 1
    for tile in tiles[min(tiles)], tiles[max(tiles)]:
        assert len(check(case, algorithm, device, tile).recipe.launches) == 1
        check(replace(case, residual="full"), algorithm, device, tile)


SELF_PACKED = {
    "1x1": (Case(9, 200, 136, (67, 61), (1, 1), padding=NONE), Tile(2, 1, 96)),
    "3x3": (Case(3, 40, 72, (37, 41)), Tile(3, 1, 64)),
    "shared rows": (Case(3, 72, 24, (37, 41), groups=2), Tile(2, 2, 32, shares_rows=True)),
    "volume": (Case(2, 16, 24, (5, 9, 11), (2, 3, 3), (1,) * 3, ((1, 1),) * 3, (1,) * 3), Tile(1, 1, 32, occupancy=2)),
}  # fmt: skip


@pytest.mark.parametrize(("case", "tile"), SELF_PACKED.values(), ids=SELF_PACKED)
def test_changing_weights_are_packed_by_the_kernel_that_reads_them(hopper, case, tile):
    case = replace(case, dtype="float16", has_channels_last_weights=True)
    assert len(check(replace(case, bias=False), Repacking(Wgmma()), hopper, tile).recipe.launches) == 1
    assert len(check_gradient("input", case, Phased(Wgmma()), hopper, lambda _: tile).recipe.launches) == 1


def test_a_deep_sum_keeps_its_bound(unit):
    algorithm, kind, device = unit
    case = typed(Case(1, 14_000, 16, (5, 5)), kind)
    candidates = algorithm.candidates(case.problem(), capabilities_of(device))
    tile = next(c.parameters for c in candidates if c.parameters.split_k == 1)
    # Tensor cores truncate as they add, which shows in a long sum of one sign. Strict float32 works round that.
    check(case, algorithm, device, tile, sum_bound=1e-5 if kind == "strict" else 1e-3)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("name", ["stem", "wgmma"])
def test_a_nan_reaches_only_its_windows(hopper, name, kind):
    dtype, precision = TYPES[kind]
    x, weight = np.ones((2, 3, 12, 13), dtype), np.ones((5, 3, 3, 3), dtype)
    x[1, 2, 4, 0] = np.nan
    result = clconv.conv2d(x, weight, padding=1, precision=precision, algorithm=name, device=hopper)
    np.testing.assert_array_equal(result, torch_conv(x, weight, padding=((1, 1), (1, 1))))


def test_strict_float32_is_not_tf32(hopper):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((2, 64, 9, 9), (64, 64, 3, 3)))
    strict, high = (
        error(clconv.conv2d(x, weight, precision=p, algorithm="wgmma", device=hopper), torch_conv(x, weight))
        for p in ("highest", "high")
    )
    assert strict < 3e-6 < 1e-4 < high < 1e-3


@pytest.mark.parametrize("taps", [4, 1], ids=["4x4", "empty phases"])
def test_each_phase_has_the_epilogue(hopper, taps):
    rng, options = np.random.default_rng(0), {"stride": 2, "padding": taps // 4, "output_padding": taps % 2}
    x, weight, bias, residual = (
        rng.integers(-2, 3, shape).astype(np.float16)
        for shape in ((3, 24, 17, 20), (24, 40, taps, taps), 40, (3, 40, 34, 40))
    )
    plain = torch.conv_transpose2d(*(torch.tensor(a).double() for a in (x, weight, bias)), **options).numpy()
    found = clconv.conv_transpose2d(
        x, weight, bias, **options, residual=residual, activation="relu", algorithm="polyphase", device=hopper
    )
    np.testing.assert_array_equal(found, np.maximum(plain + residual, 0))
