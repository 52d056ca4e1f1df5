"""Layers that differ only in their numbers share one kernel."""

from dataclasses import replace

import numpy as np
import pytest

import clconv
from clconv.ops.conv.forward.cpu.depthwise import CpuDepthwise, Strip
from clconv.ops.conv.forward.cpu.direct import Blocking, Direct
from clconv.ops.conv.forward.cpu.winograd import CpuWinograd, Tiles
from clconv.ops.conv.params import Count
from clconv.runtime.device import capabilities_of, compiler_of
from convolutions import Case, check, torch_conv

POINTWISE = Case(taps=(1, 1), padding=((0, 0), (0, 0)), activation="prelu", residual="full")
#: Each has channels that fill whole vectors and blocks of any width, and then some that do not.
DENSE = [{"in_channels": c, "out_channels": k} for c, k in ((16, 128), (48, 192), (272, 64))]
RAGGED = [{"in_channels": c, "out_channels": k} for c, k in ((19, 53), (35, 101))]
KERNELS = {
    "pointwise": (Direct(), Blocking(6, 2, False, False), POINTWISE, DENSE),
    "winograd": (
        CpuWinograd(), Tiles(4, 4, 12), Case(size=(9, 14)), [*DENSE, DENSE[0] | {"residual": "full"}],
    ),
    "depthwise": (
        CpuDepthwise(), Strip(8, False, False), Case(in_channels=1, out_channels=1, size=(5, 27)),
        [{"groups": n} for n in (16, 48, 96)],
    ),
    "ragged pointwise": (
        Direct(), Blocking(6, 2, False, False), POINTWISE, [*RAGGED, {"in_channels": 2, "out_channels": 43}],
    ),
    "ragged staged": (Direct(), Blocking(6, 2, False, True), Case(), RAGGED),
    "ragged winograd": (CpuWinograd(), Tiles(4, 4, 12), Case(size=(9, 14)), RAGGED),
}  # fmt: skip


@pytest.mark.kernels
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("ragged" in n)) for n in KERNELS]
)
def test_layers_of_several_widths_run_rightly_on_one_kernel(cpu, name):
    algorithm, parameters, layer, widths = KERNELS[name]
    cases = [replace(layer, **width) for width in widths]
    recipes = [algorithm.recipe(case.problem(), capabilities_of(cpu), parameters) for case in cases]
    assert len({recipe.launches[0].source for recipe in recipes}) == 1
    for case in cases:
        check(case, algorithm, cpu, parameters)


@pytest.mark.parametrize(("value", "is_variable"), [(7, False), (8, True), (2**19, True), (2**19 + 8, False)])
def test_a_count_that_its_field_cannot_hold_is_compiled_in(value, is_variable):
    assert Count(value, 8).is_variable == is_variable


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_bounds_are_arguments(each_kind):
    rng, builds = np.random.default_rng(0), set()
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((1, 8, 5, 6), (8, 8, 1, 1)))
    for low, high in (-0.3, 0.7), (0.1, 2.5), (-1e30, 1e-3):
        found = clconv.conv2d(x, weight, activation=clconv.activations.clip(low, high), device=each_kind)
        np.testing.assert_allclose(found, np.clip(torch_conv(x, weight), low, high), atol=1e-5)
        builds.add(len(compiler_of(each_kind)._programs))
    assert len(builds) == 1
