"""A CPU's layers that differ only in their numbers of channels share one kernel."""

from dataclasses import replace

import pytest

from clconv.ops.conv.forward.cpu.depthwise import CpuDepthwise, Strip
from clconv.ops.conv.forward.cpu.direct import Blocking, Direct
from clconv.ops.conv.forward.cpu.winograd import CpuWinograd, Tiles
from clconv.ops.conv.params import Count
from clconv.runtime.device import capabilities_of
from convolutions import Case, check

POINTWISE = Case(taps=(1, 1), padding=((0, 0), (0, 0)), activation="prelu", residual="full")
#: Each has channels that fill whole vectors and blocks of any width, and then some that do not.
DENSE = [{"in_channels": c, "out_channels": k} for c, k in ((16, 128), (48, 192), (272, 256))]
RAGGED = [{"in_channels": c, "out_channels": k} for c, k in ((19, 37), (35, 53))]
KERNELS = {
    "pointwise": (Direct(), Blocking(6, 2, False, False), POINTWISE, DENSE),
    "winograd": (CpuWinograd(), Tiles(4, 4, 12), Case(size=(9, 14)), DENSE),
    "depthwise": (
        CpuDepthwise(), Strip(8, False, False), Case(in_channels=1, out_channels=1, size=(5, 27)),
        [{"groups": n} for n in (16, 48, 96)],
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
