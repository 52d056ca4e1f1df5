"""The fast forms of the built-in activations, against float64 on every 16-bit input and on dense sweeps of floats."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from scipy import special

import clconv
from clconv import activations
from clconv.core import access
from clconv.core.activation import NAMED, SOFTPLUS
from clconv.core.element_types import FLOAT16, FLOAT32, c_name
from clconv.core.recipe import Launch, Operand, Recipe
from clconv.ops.common.activations import fast_forms_source, for_result
from clconv.ops.common.vectors import has_ampere_ptx
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from graphs import normal, on_each_kind, run, steps

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:invalid value encountered in cast")]

REFERENCES = {
    NAMED["relu6"]: lambda x: np.clip(x, 0, 6),
    NAMED["elu"]: lambda x: np.where(x < 0, np.expm1(x), x),
    activations.elu(-0.7): lambda x: np.where(x < 0, -0.7 * np.expm1(x), x),
    NAMED["sigmoid"]: special.expit,
    NAMED["tanh"]: np.tanh,
    NAMED["silu"]: lambda x: x * special.expit(x),
    NAMED["gelu"]: lambda x: x * special.ndtr(x),
    SOFTPLUS: lambda x: np.logaddexp(x, 0),
    NAMED["hardswish"]: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    NAMED["hardsigmoid"]: lambda x: np.clip(x / 6 + 0.5, 0, 1),
}
#: As activations.cl states them: shares of |x| + |y| and of |y|, of which the smaller counts, and a least amount.
BOUNDS = {FLOAT16: (1e-5, 2e-4, 2e-8), FLOAT32: (5e-7, 1e-5, 1e-12)}
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)


def expected_of(activation, x):
    with np.errstate(all="ignore"):
        return REFERENCES[activation](x.astype(np.float64))


def assert_within(found, x, expected, allowed, label):
    found, is_finite = found.astype(np.float64), np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite], label)
    with np.errstate(all="ignore"):
        excess = np.where(is_finite, np.nan_to_num(np.abs(found - expected) / allowed, nan=np.inf), 0)
    at = excess.argmax()
    assert excess[at] <= 1, (
        f"{label} gives {found[at]} for {expected[at]} at {x[at]}: {excess[at]:.2f} of the bound"
    )


def assert_next_to_the_truth(found, x, activation):
    """Within one unit in the last place, or the least amount in `BOUNDS`."""
    expected, limits = expected_of(activation, x), finfo(found.dtype)
    with np.errstate(all="ignore"):
        unit = 2.0 ** np.floor(np.log2(np.maximum(np.abs(expected), float(limits.tiny)))) * float(limits.eps)
    assert_within(found, x, expected, np.maximum(unit, 2e-8), f"{activation} in {found.dtype}")


def sweep():
    """Each sign and exponent with 128 mantissas, all of float16, and a dense range where the functions bend."""
    with np.errstate(invalid="ignore"):
        narrow = [EVERY_PATTERN.view(dtype).astype(np.float32) for dtype in (bfloat16, np.float16)]
    return np.concatenate([*narrow, np.linspace(-18, 18, 2**17, dtype=np.float32)])


def unrounded(device, x, width, front=""):
    """Each activation at each level of accuracy, as floats."""
    cases = [(activation, dtype) for activation in REFERENCES for dtype in BOUNDS]
    vector = c_name(FLOAT32, width)
    stores = "".join(
        access.store(FLOAT32, for_result(activation.fast, dtype), f"to + {row * x.size} + at", width) + ";\n"
        for row, (activation, dtype) in enumerate(cases)
    )
    text = f"""{access.float_types(FLOAT32)}{front}{fast_forms_source([width], capabilities_of(device))}
        kernel void apply(const global float *from, long from_offset, global float *to, long to_offset) {{
            const long at = get_global_id(0) * {width};
            const {vector} x = {access.load(FLOAT32, "from + at", width)};
            {stores.replace("_T(", f"_{vector}(")}
        }}"""
    launch = Launch(text, "apply", (Operand("input"), Operand("output")), (x.size // width // 16,), (16,))
    output = clconv.asarray(np.zeros((len(cases), x.size), np.float32), device=device)
    Plan(Recipe((launch,)), device).run({"input": clconv.asarray(x, device=device), "output": output})
    return zip(cases, output.numpy(), strict=True)


def assert_stated_bounds(device, width, front=""):
    x = sweep()
    for (activation, dtype), found in unrounded(device, x, width, front):
        expected, (share_of_both, share, least) = expected_of(activation, x), BOUNDS[dtype]
        with np.errstate(all="ignore"):
            allowed = share_of_both * (
                np.abs(expected) + np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0)
            )
            if not activation.name.startswith("hard"):  # whose line cancels at -3, in any form
                allowed = np.minimum(allowed, share * np.abs(expected))
            if activation.name == "tanh" and dtype == FLOAT16 and has_ampere_ptx(capabilities_of(device)):
                allowed = 2.0**-11 * np.abs(expected)  # the instruction's own bound
        assert_within(found, x, expected, allowed + least, f"{activation} for {dtype}")


@on_each_kind
def test_the_error_before_rounding_is_as_stated(each_kind):
    assert_stated_bounds(each_kind, 4)


@pytest.mark.thorough
@pytest.mark.parametrize("sign", "+-")
def test_the_bounds_allow_for_a_gpus_approximate_instructions(gpu, sign):
    """The CPU's own functions are off by up to half a unit already. Zero, one and infinity are exact on a GPU too."""
    moved = f"as_##T(as_##WORDS(y) {sign} (ulps))"
    assert_stated_bounds(
        gpu, 1, f"#define INEXACT(T, WORDS, y, ulps) (isnormal(y) && (y) != 1 ? {moved} : (y))\n"
    )


@pytest.mark.slow
@on_each_kind
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("name", ["elu", "sigmoid", "tanh", "silu", "gelu"])
def test_a_layer_is_within_one_unit_on_every_input(each_kind, dtype, name):
    x = EVERY_PATTERN.view(dtype)
    found = clconv.conv2d(x.reshape(1, 1, 256, 256), np.ones((1, 1, 1, 1)), activation=name, device=each_kind)
    assert_next_to_the_truth(found.ravel(), x, NAMED[name])


@pytest.mark.thorough
@on_each_kind
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_a_graphs_loops_are_within_one_unit_on_every_input(each_kind, dtype):
    x = EVERY_PATTERN.view(dtype)
    smooth = [activation for activation in REFERENCES if not activation.name.startswith("hard")]
    results = run(each_kind, lambda g, x: [g.apply(activation, x * 1) for activation in smooth], x)
    for activation, found in zip(smooth, results, strict=True):
        assert_next_to_the_truth(found, x, activation)


@on_each_kind
def test_float32_keeps_its_digits_far_into_an_exponential_tail(each_kind):
    x = np.linspace(-80, 0, 4096, dtype=np.float32)
    for (activation, dtype), found in unrounded(each_kind, x, 4):
        if dtype == FLOAT32 and activation.name in ("sigmoid", "silu", "softplus"):
            np.testing.assert_allclose(found, expected_of(activation, x), 7e-7, err_msg=activation.name)


def test_values_that_a_comparison_may_meet_are_exact(device):
    x = np.resize(np.float32([0, 100, -100]), 64)
    wanted = {"sigmoid": [0.5, 1, 0], "tanh": [0, 1, -1], "gelu": [0, 100, 0], "elu(1.0)": [0, 100, -1]}
    for (activation, _), found in unrounded(device, x, 1):
        if activation.name in wanted:
            assert found[:3].tolist() == wanted[activation.name], activation


def erf_of(g, x, factor=0.5**0.5):
    return g.apply("erf", x * factor)


SPELLINGS = {
    "PyTorch": lambda g, x: x * (g.apply("erf", x / 2**0.5) + 1) * 0.5,
    "Keras": lambda g, x: 0.5 * x * (1 + erf_of(g, x)),
    "a gate": lambda g, x: (0.5 + erf_of(g, x) / 2) * x,
}
LOOKALIKES = {
    "another width": lambda g, x: 0.5 * x * (1 + erf_of(g, x, 0.71)),
    "another offset": lambda g, x: 0.5 * x * (2 + erf_of(g, x)),
    "another input": lambda g, x: 0.5 * (x + 1) * (1 + erf_of(g, x)),
    "a reciprocal": lambda g, x: 0.5 * x * (1 + g.apply("erf", 2**0.5 / x)),
    "a later offset": lambda g, x: 0.5 * x * erf_of(g, x) + 0.5,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("name", SPELLINGS | LOOKALIKES)
def test_a_gelu_that_is_spelt_out_is_recognised(device, name, dtype):
    (step,) = steps(device, (SPELLINGS | LOOKALIKES)[name], normal(64, dtype=dtype))
    assert step.node.op.name == "gelu" if name in SPELLINGS else "gelu" not in step.node.op.name


@pytest.mark.thorough
@on_each_kind
def test_a_fused_epilogue_takes_the_fast_forms(each_kind):
    def network(g, x):
        y = SPELLINGS["PyTorch"](g, g.conv(x, np.eye(16, dtype=np.float16)[..., None, None]))
        return y * g.apply("tanh", g.apply("softplus", y))

    x = (3 * normal(1, 16, 9, 9)).astype(np.float16)
    step = next(step for step in steps(each_kind, network, x) if "convolution" in step.node.op.name)
    assert "gelu_T(x, 1)" in step.node.op.activation.fast
    y = expected_of(NAMED["gelu"], x)
    np.testing.assert_allclose(run(each_kind, network, x)[0], y * np.tanh(np.logaddexp(y, 0)), 1e-3, 1e-7)
