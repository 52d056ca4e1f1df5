"""When a matrix unit is switched on, and when it becomes the default."""

from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.core import source
from clconv.core.features import UNIT_FEATURES
from clconv.ops.common import matrix
from clconv.ops.common.matrix.units import UNITS
from clconv.planning import unit_timing
from clconv.planning.ranking import ranked
from clconv.runtime import features
from clconv.runtime.device import capabilities_of, compiler_of
from clconv.runtime.drivers import cl
from convolutions import Case, error, torch_conv
from gradients import input_problem, weight_problem
from stand_in_units import with_unit

AMD = 0x1002, "cl_amd_device_attribute_query"
XMX = "cl_intel_subgroup_matrix_multiply_accumulate"
BY_FEATURE = {unit.feature: unit for unit in UNITS}
LAYER = Case(8, 64, 64, (28, 28), dtype="float16")


def handle(name, vendor_id, extensions):
    return SimpleNamespace(
        type=cl.device_type.GPU, name=name, vendor_id=vendor_id, extensions=extensions, image_support=False
    )


def passes(emulator, monkeypatch, feature, change=lambda text: text):
    """Runs a unit's self-test on its emulation, after a `change` to the whole source."""
    unit = BY_FEATURE[feature]
    emulation = source.defines(EMULATED_LANES=unit.lanes) + source.include(matrix.__file__, unit.emulation)
    text = change(source.expanded(emulation + features.self_test_source(feature)))
    monkeypatch.setattr(features, "self_test_source", lambda feature: text)
    return features.passes_self_test(feature, emulator._backend.queue, compiler_of(emulator))


def test_every_unit_is_a_feature():
    assert BY_FEATURE.keys() == UNIT_FEATURES.keys()


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (handle("gfx1030", *AMD), {"dot2"}),
        (handle("gfx1100", *AMD), {"wmma_gfx11"}),
        (handle("gfx1201", *AMD), {"wmma_gfx12"}),
        (handle("gfx942:sramecc+:xnack-", *AMD), {"mfma"}),
        (handle("gfx803", *AMD), set()),
        (handle("AMD Radeon RX 7900 XTX (radeonsi, navi31)", 0x1002, ""), set()),
        (
            handle("Intel(R) Arc(TM) A770", 0x8086, f"{XMX} {XMX.replace('_matrix', '_split_matrix')}"),
            {"xmx8"},
        ),
        (handle("Intel(R) Arc(TM) B580", 0x8086, XMX), {"xmx16"}),
        (handle("Intel(R) Iris(R) Xe Graphics", 0x8086, ""), set()),
    ],
)
def test_a_gpu_gets_its_best_unit(monkeypatch, reported, expected):
    monkeypatch.delenv("CLCONV_DISABLE", raising=False)
    monkeypatch.setattr(features, "passes_self_test", lambda *_: True)
    assert features.features_of(reported, None, None, is_cpu=False) == expected


@pytest.mark.parametrize(("failing", "disabled"), [("wmma_gfx11", ""), (None, "wmma_gfx11")])
def test_dot_products_stand_in_for_a_unit_that_is_off(monkeypatch, failing, disabled):
    monkeypatch.setenv("CLCONV_DISABLE", disabled)
    monkeypatch.setattr(features, "passes_self_test", lambda feature, *_: feature != failing)
    assert features.features_of(handle("gfx1100", *AMD), None, None, is_cpu=False) == {"dot2"}


@pytest.mark.thorough
@pytest.mark.parametrize("feature", BY_FEATURE)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_a_sound_unit_passes_its_self_test(emulator, monkeypatch, feature):
    assert passes(emulator, monkeypatch, feature)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("feature", "old", "new"),
    [
        ("xmx16", "intel_product(as_uint8(convert_int8(a)), as_uint8(b), c, F16)", "(c)"),
        ("wmma_gfx11", "unit == GFX11 ? 2 * i + LANE / 16 :", ""),
        (
            "mfma",
            "type == F16 ? vload_half(i,",
            "type == F16 ? (word >> i * 16 & 0x7C00) == 0 ? 0 : vload_half(i,",
        ),
    ],
    ids=["no instruction", "another layout", "flushed subnormals"],
)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_a_faulty_unit_fails_its_self_test(emulator, monkeypatch, feature, old, new):
    with pytest.warns(UserWarning, match=f"without {feature}.*wrong results"):
        assert not passes(emulator, monkeypatch, feature, lambda text: text.replace(old, new))


@pytest.fixture
def timed(emulator, tmp_path, monkeypatch):
    """Makes devices with a unit, on which the unit and the plain kernel take the times in `seconds`."""
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    state = SimpleNamespace(seconds=None, timings=0, device=lambda *more: with_unit(emulator, "dot2", *more))

    def seconds(device, call):
        state.timings += 1
        return state.seconds["main_loop.cl" not in call.func.__self__.recipe.launches[0].source]

    monkeypatch.setattr(unit_timing, "_seconds", seconds)
    return state


@pytest.mark.thorough
@pytest.mark.parametrize(("seconds", "is_default"), [((1, 2), True), ((2, 1), False)])
def test_the_timing_decides_the_default_once(timed, seconds, is_default):
    timed.seconds = seconds
    for device in timed.device(), timed.device():
        for problem in LAYER.problem(), input_problem(LAYER), weight_problem(LAYER):
            assert (ranked(problem, device)[0].algorithm.name == "matrix_unit") == is_default
        assert timed.timings == 6


@pytest.mark.thorough
def test_a_fast_unit_runs_a_call(timed):
    timed.seconds, device, rng = (1, 2), timed.device(), np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape).astype(np.float16) for shape in ((2, 32, 9, 11), (48, 32, 3, 3)))
    assert error(clconv.conv2d(x, weight, device=device), torch_conv(x, weight)) < 1e-3
    assert any("main_loop.cl" in text for text in compiler_of(device)._programs)


def test_nothing_is_timed_where_the_unit_would_not_be_the_default(timed):
    ranked(Case().problem(), timed.device())
    ranked(Case(dtype="float16", precision="exact").problem(), timed.device())
    ranked(LAYER.problem(), timed.device(), "matrix_unit")
    ranked(LAYER.problem(), timed.device("mma"))
    assert timed.timings == 0


def test_a_unit_whose_kernels_fail_is_no_default(timed, monkeypatch):
    monkeypatch.setattr(matrix.units.LoopUnit, "source", lambda *_: "#error no such instruction\n")
    device = timed.device()
    with pytest.warns(UserWarning, match="matrix units .* idle"):
        assert ranked(LAYER.problem(), device)[0].algorithm.name != "matrix_unit"
    assert not capabilities_of(device).has_fast_unit
