"""A layer with a prologue, in the tensor cores' registers and as a launch of its own."""

from typing import NamedTuple

import numpy as np
import pytest

import clconv
from clconv.core.activation import IDENTITY, NAMED
from clconv.core.element_types import dtype_named
from clconv.core.layout import Layout, channels_last
from clconv.core.window import windows_of
from clconv.graph.ops.views import broadcast
from clconv.ops.conv.forward.gpu import ImplicitGemm, Mma, Wgmma
from clconv.ops.conv.forward.gpu.mma import Tile
from clconv.ops.conv.forward.separate_prologue import SeparatePrologue
from clconv.ops.conv.problem import ConvProblem, output_shape
from clconv.ops.conv.prologue import Prologue
from clconv.planning.checking import failure_of
from clconv.planning.choice import Choice, choices
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import allocate
from convolutions import ROUNDS, torch_conv
from graphs import normal


class Layer(NamedTuple):
    input: tuple[int, ...]
    filters: int
    #: The type of the scale and of the shift, and whether each has a row for each image. There may be no shift.
    operands: tuple[tuple[str, bool], ...]
    activation: str | None = None
    dtype: str = "float16"
    stride: int = 1
    size: int = 1

    def arrays(self):
        batch, channels, *pixels = self.input
        found = {"input": normal(batch, *pixels, channels), "weight": normal(*self.weight) / channels**0.5}
        found = {name: array.astype(dtype_named(self.dtype)) for name, array in found.items()}
        found["input"] = np.moveaxis(found["input"], -1, 1)
        for seed, (name, (dtype, by_image)) in enumerate(
            zip(("scale", "shift"), self.operands, strict=False)
        ):
            shape = batch if by_image else 1, channels, *[1] * len(pixels)
            found[name] = normal(*shape, seed=seed, dtype=dtype_named(dtype))
        return found

    @property
    def weight(self):
        return self.filters, self.input[1], *[self.size] * (len(self.input) - 2)

    def problem(self):
        rank, arrays = len(self.input) - 2, self.arrays()
        windows = windows_of(self.weight[2:], [self.stride] * rank, padding=[(self.size // 2,) * 2] * rank)
        shapes = self.input, output_shape(self.input, self.weight, windows, 1)
        x, y = (Layout.dense(shape, arrays["input"].dtype, channels_last(rank + 2)) for shape in shapes)
        terms = (broadcast(Layout.dense(a.shape, a.dtype), self.input) for a in list(arrays.values())[2:])
        prologue = Prologue(NAMED.get(self.activation, IDENTITY), *terms)
        return ConvProblem(x, Layout.dense(self.weight, x.dtype), y, windows, prologue=prologue)


SHARED, EACH = ("float32", False), ("float32", True)
#: None has whole tiles, or whole steps of K.
NORM = Layer((2, 72, 5, 7), 24, (SHARED, SHARED), "relu")
GATE = Layer((5, 40, 3, 5), 19, (("float16", True),))
INSTANCE_NORM = Layer((3, 24, 3, 5, 4), 8, (EACH, EACH), "leaky_relu", "bfloat16", stride=2)
LARGE = {
    "norm": NORM._replace(input=(9, 200, 67, 61), filters=136),
    "gate": GATE._replace(input=(700, 144, 7, 7), filters=40),
    "instance norm": INSTANCE_NORM._replace(input=(3, 32, 13, 15, 24)),
    "deep": NORM._replace(input=(3, 1000, 7, 7), filters=128),
}


def check(layer, choice, device):
    problem, arrays = layer.problem(), layer.arrays()
    operands = {name: clconv.asarray(array, device=device) for name, array in arrays.items()}
    order = channels_last(len(layer.input))
    stored = clconv.asarray(np.ascontiguousarray(arrays["input"].transpose(order)), device=device)
    operands |= {
        "input": stored.transpose(*map(int, np.argsort(order))),
        "output": allocate(device, problem.output),
    }
    plan = Plan(choice.recipe(problem, capabilities_of(device)), device)
    plan.run(operands)

    wide = {name: array.astype(np.float64) for name, array in arrays.items()}
    x = wide["input"] * wide["scale"] + wide.get("shift", 0)
    x = np.where(x < 0, x * {None: 1, "relu": 0, "leaky_relu": 0.01}[layer.activation], x)
    settings = {"stride": problem.stride, "padding": problem.padding}
    wanted, magnitudes = (torch_conv(f(x), f(wide["weight"]), **settings) for f in (np.asarray, np.abs))
    rounding = 2.0 ** (-11 if layer.dtype == "float16" else -8)
    misses = abs(operands["output"].numpy().astype(np.float64) - wanted) - rounding * (
        magnitudes + abs(wanted)
    )
    assert misses.max() <= 1e-6, f"{choice} on {layer}"
    return plan


def candidates(layer, algorithm, device):
    found = algorithm.candidates(layer.problem(), capabilities_of(device))
    return sorted((Choice(algorithm, *candidate) for candidate in found), key=lambda choice: choice.seconds)


@pytest.mark.parametrize(
    "layer",
    [
        pytest.param(NORM, marks=pytest.mark.thorough),
        *(pytest.param(x, marks=pytest.mark.slow) for x in (GATE, INSTANCE_NORM)),
    ],
    ids=["norm", "gate", "instance norm"],
)
def test_mma_applies_it_in_registers(emulated, layer):
    tile = Tile(32, 16, 32, 16, split_k=2 if layer is GATE else 1)
    assert len(check(layer, Choice(Mma(), tile, 0), emulated).recipe.launches) == 1


@pytest.mark.nvidia
@pytest.mark.parametrize("algorithm", [Mma(), Wgmma()], ids=["mma", "wgmma"])
@pytest.mark.parametrize("name", LARGE)
def test_real_tensor_cores_apply_it(nvidia, algorithm, name):
    if why := algorithm.refusal(LARGE[name].problem(), capabilities_of(nvidia)):
        pytest.skip(why)
    best, *others = candidates(LARGE[name], algorithm, nvidia)
    splits = [choice for choice in others if choice.parameters.split_k > 1]
    for choice in best, *splits[:1], *others[:: -(len(others) // ROUNDS or 1)]:
        check(LARGE[name], choice, nvidia)


@pytest.mark.thorough
def test_a_launch_of_its_own_leaves_the_padding_zero(gpu):
    layer = NORM._replace(size=3)
    choice = candidates(layer, SeparatePrologue(ImplicitGemm()), gpu)[0]
    check(layer, choice, gpu)
    assert failure_of(layer.problem(), choice, gpu) is None


def test_the_tuners_reference_applies_it():
    layer = INSTANCE_NORM._replace(size=3)
    problem, arrays = layer.problem(), layer.arrays()
    operands = arrays | {name: np.broadcast_to(arrays[name], layer.input) for name in ("scale", "shift")}
    x = arrays["input"].astype(np.float64) * arrays["scale"] + arrays["shift"]
    x = np.where(x < 0, x * 0.01, x).astype(arrays["input"].dtype)
    wanted = torch_conv(x, arrays["weight"], stride=problem.stride, padding=problem.padding)
    points = np.indices(wanted.shape).reshape(wanted.ndim, -1)
    np.testing.assert_allclose(problem.reference(operands, points), wanted.ravel(), 0, 1e-12)
    np.testing.assert_allclose(problem.whole_reference(operands), wanted, 0, 1e-12)


@pytest.mark.parametrize(
    ("layer", "fusing"),
    [(NORM, {"mma", "wgmma"}), (NORM._replace(size=3), set()), (NORM._replace(input=(2, 36, 5, 7)), set())],
)
def test_no_algorithm_is_offered_a_prologue_that_it_would_ignore(emulated, layer, fusing):
    algorithms = {choice.algorithm for choice in choices(layer.problem(), capabilities_of(emulated))}
    separate = {algorithm for algorithm in algorithms if isinstance(algorithm, SeparatePrologue)}
    assert {algorithm.name for algorithm in algorithms - separate} == fusing
    assert "implicit_gemm" in {algorithm.name for algorithm in separate}
