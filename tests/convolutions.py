"""Random convolutions, and a check of any choice against PyTorch in float64."""

import os
from dataclasses import dataclass, replace

import numpy as np

import clconv
from clconv.core import activation as records
from clconv.core.layout import Layout
from clconv.nn.conv import Settings
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import view
from clconv.tuning.choice import Choice

CANARY = 12345.0
#: Raise it for a long randomised comparison.
ROUNDS = int(os.environ.get("CLCONV_TEST_ROUNDS", "1"))


def error(result, expected):
    return np.linalg.norm(np.asarray(result, np.float64) - expected) / np.linalg.norm(expected)


def torch_conv(x, weight, bias=None, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1):
    import torch

    x, weight, bias = (
        None if a is None else torch.tensor(np.array(a, np.float64)) for a in (x, weight, bias)
    )
    x = torch.nn.functional.pad(x, (*padding[1], *padding[0]))
    return torch.nn.functional.conv2d(x, weight, bias, stride, 0, dilation, groups).numpy()


@dataclass(frozen=True)
class Case:
    batch: int = 1
    in_channels: int = 4  # of one group
    out_channels: int = 4
    size: tuple = (5, 6)
    taps: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = ((1, 1), (1, 1))
    dilation: tuple = (1, 1)
    groups: int = 1
    dtype: str = "float32"
    precision: str = "highest"
    bias: bool = True
    residual: str | None = None  # "full", "pixels" or "out"
    activation: str | None = None
    input_layout: str = "nhwc"
    output_layout: str = "nhwc"

    @property
    def input_shape(self):
        return self.batch, self.in_channels * self.groups, *self.size

    @property
    def weight_shape(self):
        return self.out_channels * self.groups, self.in_channels, *self.taps

    def settings(self):
        weight = np.broadcast_to(0.0, self.weight_shape)
        activation = self.activation
        if activation == "prelu":
            activation = clconv.activations.prelu(np.linspace(-1, 1, len(weight)))
        return Settings.check(
            weight, None, self.stride, self.padding, self.dilation, self.groups, activation, self.precision
        )

    @property
    def output_shape(self):
        return self.settings().result_shape(np.broadcast_to(0.0, self.input_shape))

    def problem(self):
        """The problem with plain layouts, which tells whether an algorithm takes this case."""
        dtype = np.dtype(self.dtype)
        layouts = {"input": self.input_shape, "output": self.output_shape}
        layouts = {name: Layout.dense(shape, dtype, (0, 2, 3, 1)) for name, shape in layouts.items()}
        return self.settings().problem(layouts | {"weight": Layout.dense(self.weight_shape, dtype)})


def random_case(rng, tiny=False):
    """An odd, non-square case. Common kinds of layer come up often, so that every algorithm finds its own."""

    def pick(*values):
        return values[rng.integers(len(values))]

    def both(*values):
        return pick(*values), pick(*values)

    channels = (1, 2, 3, 5, 8) if tiny else (1, 3, 5, 8, 13, 16, 24, 32, 37, 64, 72, 130)
    taps = pick((1, 1), (3, 3), (3, 3), both(1, 2, 3) if tiny else both(1, 2, 3, 4, 5, 7))
    stride, dilation = pick((1, 1), (1, 1), (2, 2), both(1, 2, 3)), pick((1, 1), (1, 1), both(1, 2, 3))
    same = tuple(((n - 1) * d // 2,) * 2 for n, d in zip(taps, dilation, strict=True))
    padding = pick(same, same, ((0, 0), (0, 0)), (both(0, 1, 2, 4), both(0, 1, 3)))
    least = [max((n - 1) * d + 1 - sum(p), 1) for n, d, p in zip(taps, dilation, padding, strict=True)]
    dtype, precision = pick(
        ("float32", "highest"), ("float32", "highest"), ("float32", "high"),
        ("float16", "highest"), ("float16", "highest"), ("float64", "highest"),
    )  # fmt: skip
    case = Case(
        batch=pick(1, 2) if tiny else pick(1, 2, 3, 5),
        in_channels=pick(*channels),
        out_channels=pick(*channels),
        size=tuple(n + int(rng.integers(1, 4 if tiny else 24)) for n in least),
        taps=taps,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=pick(1, 1, 1, 2, 3),
        dtype=dtype,
        precision=precision,
        bias=pick(True, True, False),
        residual=pick(None, None, "full", "pixels", "out"),
        activation=pick(None, "relu", "relu", "prelu", pick(*records.NAMED)),
        input_layout=pick("nhwc", "nhwc", "nchw", "inside", "aligned inside", "reversed"),
        output_layout=pick("nhwc", "nhwc", "nchw", "inside", "aligned inside", "reversed"),
    )
    if rng.random() < 0.25:
        groups = pick(2, 5) if tiny else pick(3, 8, 19, 32, 40)
        case = replace(case, groups=groups, in_channels=pick(1, 1, 1, 2, 4), out_channels=pick(1, 1, 2, 3, 4))
    return case


def random_choice(rng, algorithm, device, tiny=False):
    """A case that the algorithm takes, and one of its candidates, by number."""
    capabilities = capabilities_of(device)
    for _ in range(2000):
        case = random_case(rng, tiny)
        is_possible = case.dtype != "float64" or capabilities.has("float64")
        if is_possible and algorithm.refusal(case.problem(), capabilities) is None:
            return case, int(rng.integers(1 << 30))
    return None


def surrounded(values, layout, device, filler):
    """`values` as a view into a larger tensor of `filler`. Returns the tensor, and how to take the view."""
    n, c, h, w = values.shape
    margin = {"inside": (1, 1, 3), "aligned inside": (1, 8, 8 + -c % 8)}.get(layout, (0, 0, 0))
    border, before, after = margin

    def inner(whole):
        whole = whole if layout == "nchw" else whole.transpose(0, 3, 1, 2)
        part = whole[1:-1, before : before + c, border : border + h, border : border + w]
        return part[::-1, ::-1, ::-1, ::-1] if layout == "reversed" else part

    shape = (
        (n + 2, c, h, w) if layout == "nchw" else (n + 2, h + 2 * border, w + 2 * border, before + c + after)
    )
    whole = np.full(shape, filler, values.dtype)
    inner(whole)[...] = values
    return clconv.asarray(whole, device=device), inner


def check(case, algorithm, device, candidate=None, seed=0):
    """Runs a candidate (by number or parameters; else the cheapest) on poisoned output within canaries."""
    rng = np.random.default_rng(seed)
    settings, shape, dtype = case.settings(), case.output_shape, np.dtype(case.dtype)
    x = rng.standard_normal(case.input_shape).astype(dtype)
    weight = (rng.standard_normal(case.weight_shape) / np.sqrt(np.prod(case.weight_shape[1:]))).astype(dtype)
    bias = rng.standard_normal(shape[1]).astype(dtype) if case.bias else None
    residual = rng.standard_normal((1, 1, *shape[2:]) if case.residual == "pixels" else shape).astype(dtype)

    expected = torch_conv(x, weight, bias, case.stride, case.padding, case.dilation, case.groups)
    slopes = np.reshape(settings.activation.slopes or 0, (-1, 1, 1))
    expected = settings.activation.apply(expected + (residual if case.residual else 0), slopes)

    # NaN around the input shows any read beyond it, even one that is multiplied by zero.
    around_x, x_view = surrounded(x, case.input_layout, device, np.nan)
    poison = residual if case.residual == "out" else np.full(shape, np.nan, dtype)
    around_y, y_view = surrounded(poison, case.output_layout, device, CANARY)
    operands = {
        "input": x_view(around_x),
        "output": y_view(around_y),
        "weight": clconv.asarray(weight, device=device),
    }
    if case.bias:
        operands["bias"] = clconv.asarray(bias, device=device)
    if case.residual == "out":
        operands["residual"] = operands["output"]
    elif case.residual:
        operands["residual"] = view(
            clconv.asarray(residual, device=device), lambda z: np.broadcast_to(z, shape)
        )

    problem = settings.problem({name: tensor._layout for name, tensor in operands.items()})
    capabilities = capabilities_of(device)
    assert algorithm.refusal(problem, capabilities) is None, f"{algorithm.name} refuses a layout: {case}"
    candidates = sorted(algorithm.candidates(problem, capabilities), key=lambda c: c.seconds)
    if not isinstance(candidate, tuple):
        candidate = candidates[(candidate or 0) % len(candidates)].parameters
    choice = Choice(algorithm, candidate, 0.0)
    plan = Plan(choice.recipe(problem, capabilities), device)
    plan.run(operands)

    whole = around_y.numpy()
    result = y_view(whole).copy()
    measured = error(result, expected) if expected.any() else np.abs(result).max()
    assert measured <= problem.tolerance, f"error {measured:.2e} from {choice} on {case}"
    y_view(whole)[...] = CANARY
    assert (whole == dtype.type(CANARY)).all(), f"{choice} wrote outside its output on {case}"
    if case.residual != "out":
        plan.run(operands)
        assert np.array_equal(y_view(around_y.numpy()), result), f"{choice} is not repeatable on {case}"
    return plan
