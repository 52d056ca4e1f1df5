"""Division and square roots give NumPy's bits, which are the correctly rounded ones."""

import numpy as np
import pytest

import clconv
from clconv.core.capabilities import ROUNDED_DIVISION
from clconv.ops.common.rounding import rounding_source
from clconv.ops.pointwise import formula
from clconv.runtime.device import capabilities_of, restricted
from graphs import on_each_kind, run, steps

#: Estimates that are off by up to three units in the last place, in a way that varies with the operands.
ROUGH = """
inline float spoilt(float v, float x) { return isnormal(v) ? as_float(as_int(v) + (as_int(x) & 255) % 7 - 3) : v; }
#define ROUGH_QUOTIENT(x, y) spoilt((x) / (y), x)
#define ROUGH_ROOT(x) spoilt(sqrt(x), x)
"""


def network(g, x, y):
    return x / y, g.apply("sqrt", x)


def check(device):
    rng = np.random.default_rng(0)
    special = np.meshgrid(*[[0, -0.0, 1, -41, 41, np.inf, -np.inf, np.nan]] * 2)
    whole = rng.integers(1, 4000, (2, 8192))
    anything = rng.choice([-1, 1], (2, 65536)) * 2 ** rng.uniform(-125, 127, (2, 65536))
    parts = np.reshape(special, (2, -1)), [whole[0] * whole[1], whole[1]], whole**2, anything
    x, y = np.concatenate(parts, 1).astype(np.float32)
    with np.errstate(all="ignore"):
        for found, wanted in zip(run(device, network, x, y), (x / y, np.sqrt(x)), strict=True):
            is_subnormal = (wanted != 0) & (abs(wanted) < np.finfo(np.float32).tiny)
            np.testing.assert_array_equal(found[~is_subnormal], wanted[~is_subnormal])


@on_each_kind
@pytest.mark.kernels
def test_the_device_rounds_correctly(each_kind):
    check(each_kind)


@pytest.mark.kernels
def test_the_portable_way_mends_rough_estimates(gpu, monkeypatch):
    monkeypatch.setattr(formula, "rounding_source", lambda *given: ROUGH + rounding_source(*given))
    plain = restricted(gpu, kind="gpu", max_group=256, has_rounded_division=False)
    assert "rounding.cl" in steps(plain, network, *np.ones((2, 4), np.float32))[0].recipe.sources[0]
    check(plain)


@pytest.mark.parametrize("is_offered", [False, True])
def test_the_build_option_is_asked_for_only_where_the_driver_offers_it(gpu, is_offered):
    device = restricted(gpu, kind="gpu", has_rounded_division=is_offered)
    for step in steps(device, network, *np.ones((2, 4), np.float32)):
        assert (ROUNDED_DIVISION in step.recipe.sources[0]) == is_offered


def test_a_users_activation_divides_correctly(gpu):
    x = np.arange(1, 4097, dtype=np.float32).reshape(1, 1, 64, 64)
    layer = clconv.Conv2d(
        np.ones((1, 1, 1, 1), np.float32),
        activation=clconv.Activation("x / 41"),
        precision="exact",
        device=gpu,
    )
    assert (ROUNDED_DIVISION in layer.explain(x)) == capabilities_of(gpu).has_rounded_division
    np.testing.assert_array_equal(layer(x), x / np.float32(41))
