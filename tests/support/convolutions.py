"""Random convolutions, and a check of any choice against PyTorch in float64."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest import mock

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
from scipy.ndimage import maximum_filter

import clconv
from clconv.core import activation as records
from clconv.core.layout import Layout, channels_last, round_up
from clconv.core.precision import precision_named
from clconv.core.ranks import canonical_strides
from clconv.core.window import windows_of
from clconv.nn.arguments import activation_for
from clconv.ops.conv.problem import ConvProblem, output_shape
from clconv.planning.choice import Choice
from clconv.runtime.device import capabilities_of, memory_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import view
from hard_data import draw, is_simulator, kinds_on

CANARY = 12345.0
#: Raise it for a long randomised comparison.
ROUNDS = int(os.environ.get("CLCONV_TEST_ROUNDS", "1"))

#: By the type in which products are formed: the bounds on the error's norm over the result's, for normal data, and
#: on each sum's error over the sum of its products' magnitudes, for any data.
NORM_BOUNDS = {"float64": 1e-12, "float32": 1e-5, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 4e-3}
SUM_BOUNDS = {"float64": 2e-14, "float32": 1e-5, "tf32": 1e-3, "float16": 1e-5, "bfloat16": 1e-5}
#: What the activation and the rounding to the result's type may add: a share of the result, and a least amount.
RESULT_BOUNDS = {
    "float64": (2e-15, 1e-300),
    "float32": (1e-6, 1e-37),
    "float16": (5e-4, 6e-8),
    "bfloat16": (4e-3, 1e-37),
}
#: What GELU and SiLU may add to that far below zero, where they vanish. docs/convolution.md states it.
TAIL_BOUNDS = {"float64": (0, 0), "float32": (1e-5, 1e-12), "float16": (2e-4, 2e-8), "bfloat16": (2e-4, 2e-8)}
#: The algorithms whose rounding errors come from a whole tile, and the most outputs along a tile.
TILED, TILE = ("winograd", "toom_cook", "shuffled"), 6


def error(result, expected):
    """The relative error's norm, or a tenth of the worst element's relative error if that is larger.

    A norm alone would let a few wholly wrong elements pass. One near zero is measured against the root mean square.
    """
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    assert result.shape == expected.shape
    if not expected.any():
        return np.abs(result).max(initial=0)
    misses, typical = np.abs(result - expected), np.sqrt(np.mean(expected**2))
    return np.maximum(
        np.sqrt(np.mean(misses**2)) / typical, np.max(misses / (typical + np.abs(expected))) / 10
    )


def torch_conv(x, weight, bias=None, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1):
    import torch

    x, weight, bias = (
        None if a is None else torch.tensor(np.array(a, np.float64)) for a in (x, weight, bias)
    )
    return padded_conv(x, weight, bias, stride, padding, dilation, groups).numpy()


def padded_conv(x, weight, bias, stride, padding, dilation, groups):
    """On PyTorch's tensors, of any rank. `padding` is (before, after) for the last axes."""
    from torch.nn import functional

    x = functional.pad(x, [side for pair in reversed(padding) for side in pair])
    return getattr(functional, f"conv{weight.ndim - 2}d")(x, weight, bias, stride, 0, dilation, groups)


@dataclass(frozen=True)
class Case:
    """A volume has three of each of `size`, `taps`, `stride`, `padding` and `dilation`."""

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
    has_channels_last_weights: bool = False

    @property
    def geometry(self):
        return self.stride, self.padding, self.dilation, self.groups

    @property
    def input_shape(self):
        return self.batch, self.in_channels * self.groups, *self.size

    @property
    def weight_shape(self):
        return self.out_channels * self.groups, self.in_channels, *self.taps

    @property
    def windows(self):
        return windows_of(self.taps, self.stride, self.padding, self.dilation)

    @property
    def output_shape(self):
        return output_shape(self.input_shape, self.weight_shape, self.windows, self.groups)

    def weight_tensor(self, weight, device):
        if not self.has_channels_last_weights:
            return clconv.asarray(weight, device=device)
        stored = clconv.asarray(np.ascontiguousarray(np.moveaxis(weight, 1, -1)), device=device)
        return stored.transpose(0, weight.ndim - 1, *range(1, weight.ndim - 1))

    def problem(self, **layouts):
        """Without `layouts` it has plain ones, which tell whether an algorithm takes this case."""
        dtype, channels, activation = np.dtype(self.dtype), self.weight_shape[0], self.activation
        if activation == "prelu":
            activation = clconv.activations.prelu(np.linspace(-1, 1, channels))
        for name, shape in ("input", self.input_shape), ("output", self.output_shape):
            layouts.setdefault(name, Layout.dense(shape, dtype, channels_last(len(shape))))
        layouts.setdefault("weight", Layout.dense(self.weight_shape, dtype))
        layouts |= {
            name: canonical_strides(layouts[name])
            for name in ("input", "output", "residual")
            if name in layouts
        }
        precision = precision_named(self.precision)
        return ConvProblem(
            **layouts, windows=self.windows, groups=self.groups, activation=activation_for(activation, channels),
            allows_tf32=precision.allows_tf32 and self.dtype == "float32", is_exact=precision.is_exact,
        )  # fmt: skip


def random_case(rng, tiny=False, rank=2):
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
        ("float32", "highest"), ("float32", "highest"), ("float32", "high"), ("float32", "exact"),
        ("float16", "highest"), ("float16", "highest"), ("float16", "exact"), ("float64", "highest"),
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
    if rank == 2:
        return case
    taps, stride, dilation = pick(1, 2, 3, 3, 3 if tiny else 5), pick(1, 1, 2, 3), pick(1, 1, 1, 2)
    span = (taps - 1) * dilation + 1
    padding = pick((span // 2,) * 2, (span // 2,) * 2, (0, 0), both(0, 1, 3))
    depth = max(span - sum(padding), 1) + int(rng.integers(3 if tiny else 6))
    return replace(
        case, batch=min(case.batch, 2), size=(depth, min(case.size[0], least[0] + 7), case.size[1]),
        taps=(taps, *case.taps), stride=(stride, *case.stride), padding=(padding, *case.padding),
        dilation=(dilation, *case.dilation),
    )  # fmt: skip


def layout_for(algorithm, layout):
    """The input's layout, or an aligned one for the algorithms that take no other."""
    return "aligned inside" if algorithm.name in ("grouped", "halo") and layout != "nhwc" else layout


def random_choice(rng, algorithm, device, tiny=False, rank=2):
    """A case that the algorithm takes, and one of its candidates, by number."""
    capabilities = capabilities_of(device)
    for _ in range(2000):
        case = random_case(rng, tiny, rank)
        is_possible = case.dtype != "float64" or capabilities.has("float64")
        if is_possible and algorithm.refusal(case.problem(), capabilities) is None:
            case = replace(case, input_layout=layout_for(algorithm, case.input_layout))
            return case, int(rng.integers(1 << 30))
    return None


def surrounded(values, layout, device, filler):
    """`values` as a view into a larger tensor of `filler`. Returns the tensor, and how to take the view."""
    n, c, *size = values.shape
    margin = {"inside": (1, 1, 3), "aligned inside": (1, 8, 8 + -c % 8)}.get(layout, (0, 0, 0))
    border, before, after = margin

    def inner(whole):
        whole = whole if layout == "nchw" else whole.transpose(0, values.ndim - 1, *range(1, values.ndim - 1))
        part = whole[1:-1, before : before + c, *(slice(border, border + length) for length in size)]
        return part[(slice(None, None, -1),) * values.ndim] if layout == "reversed" else part

    bordered = (length + 2 * border for length in size)
    shape = (n + 2, c, *size) if layout == "nchw" else (n + 2, *bordered, before + c + after)
    whole = np.full(shape, filler, values.dtype)
    inner(whole)[...] = values
    return clconv.asarray(whole, device=device), inner


def kinds_for(case, device):
    """The kinds of data to try. "non-finite" is whole numbers, with a few NaNs and infinities."""
    kinds = kinds_on(device)
    return (*kinds, "non-finite") if case.precision == "exact" else kinds


def data_for(rng, shape, kind, dtype):
    if kind != "non-finite":
        return draw(rng, shape, kind, dtype)
    values = draw(rng, shape, "whole", dtype)
    values.flat[[rng.choice([0, -1]), *rng.integers(values.size, size=2)]] = np.nan, np.inf, -np.inf
    return values


def factors_for(rng, shape, kind, dtype, terms):
    """What data of that kind is multiplied by, in sums of so many terms. The sums stay within float16."""
    if kind in ("whole", "non-finite"):
        return draw(rng, shape, "whole", dtype)
    values = draw(rng, shape, kind if kind == "one-signed" else "normal", np.float64)
    return (values / np.sqrt(terms)).astype(dtype)


def largest_nearby(x, reach):
    """For each pixel, the largest magnitude within `reach` along each axis."""
    return maximum_filter(np.abs(x, dtype=np.float64), [1, 1, *(2 * n + 1 for n in reach)])


def assert_sums(result, expected, magnitudes, case, kind, label, sum_bound=None):
    """Holds each element to its bound. `magnitudes` are the sums of the magnitudes of each one's terms."""
    products = "tf32" if (case.dtype, case.precision) == ("float32", "high") else case.dtype
    label = f"{kind} data: {label} on {case}"
    if kind == "normal" and expected.any():
        assert error(result, expected) <= NORM_BOUNDS[products], label
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~is_finite].astype(np.float64), expected[~is_finite], label)
    if case.precision == "exact" and kind in ("whole", "non-finite"):
        magnitudes = 0
    share, least = RESULT_BOUNDS[result.dtype.name]
    allowed = (sum_bound or SUM_BOUNDS[products]) * magnitudes + share * np.abs(expected) + least
    if case.activation in ("gelu", "silu"):
        share, least = TAIL_BOUNDS[result.dtype.name]
        allowed = allowed + np.where((expected > -0.1) & (expected < 0), share * np.abs(expected) + least, 0)
    with np.errstate(invalid="ignore"):
        is_wrong = is_finite & ~(np.abs(result - expected) <= allowed)
    if is_wrong.any():
        place = tuple(np.argwhere(is_wrong)[0].tolist())
        raise AssertionError(
            f"{is_wrong.sum()} wrong, such as {result[place]} for {expected[place]} at {place}, from {label}"
        )


@contextmanager
def guarded_buffers(device, label):
    """Each buffer that is allocated meanwhile starts as NaNs, and has more of them behind it, which must stay."""
    memory, guards, guard_bytes = memory_of(device), [], 8192
    allocate = memory.buffer

    def guarded(nbytes):
        end = round_up(nbytes, 4)
        guards.append((block := allocate(end + guard_bytes), end))
        memory.fill(block, end + guard_bytes, 0xFF)
        return block

    with mock.patch.object(memory, "buffer", guarded):
        yield
    for block, end in guards:
        device._backend.transfers.download(guard := np.zeros(guard_bytes, np.uint8), block, end)
        assert (guard == 0xFF).all(), f"{label} wrote beyond its scratch memory or its packed weights"


def run_within_canaries(plan, operands, around, inner, label, *, twice):
    """The result, which `inner` cuts out of `around`. A second run must give the same bits."""
    with guarded_buffers(around.device, label):
        plan.run(operands)
    whole = around.numpy()
    result = inner(whole).copy()
    inner(whole)[...] = CANARY
    assert (whole == whole.dtype.type(CANARY)).all(), f"{label} wrote outside its output"
    if twice and not is_simulator(around.device):  # which has one thread, and reports any race itself
        plan.run(operands)
        assert np.array_equal(inner(around.numpy()), result), f"{label} is not repeatable"
    return result


def check(case, algorithm, device, candidate=None, seed=0, sum_bound=None):
    """Runs a candidate (by number or parameters; else the cheapest) on each kind of data, within canaries."""
    rng, plan, capabilities = np.random.default_rng(seed), None, capabilities_of(device)
    shape, dtype, per_channel = case.output_shape, np.dtype(case.dtype), (-1, *(1 for _ in case.size))
    for kind in kinds_for(case, device):
        x = data_for(rng, case.input_shape, kind, dtype)
        weight = factors_for(rng, case.weight_shape, kind, dtype, np.prod(case.weight_shape[1:]))
        # Zeros here leave a window of zeros no room for error.
        bias, residual = (
            factors_for(rng, size, kind, dtype, 1) * (kind != "sparse")
            for size in (shape[1], (1, 1, *shape[2:]) if case.residual == "pixels" else shape)
        )

        # NaN around the input shows any read beyond it, even one that is multiplied by zero.
        around_x, x_view = surrounded(x, case.input_layout, device, np.nan)
        poison = residual if case.residual == "out" else np.full(shape, np.nan, dtype)
        around_y, y_view = surrounded(poison, case.output_layout, device, CANARY)
        operands = {
            "input": x_view(around_x),
            "output": y_view(around_y),
            "weight": case.weight_tensor(weight, device),
        }
        if case.bias:
            operands["bias"] = clconv.asarray(bias, device=device)
        if case.residual == "out":
            operands["residual"] = operands["output"]
        elif case.residual:
            operands["residual"] = view(
                clconv.asarray(residual, device=device), lambda z: np.broadcast_to(z, shape)
            )

        if plan is None:
            problem = case.problem(**{name: tensor._layout for name, tensor in operands.items()})
            assert algorithm.refusal(problem, capabilities) is None, (
                f"{algorithm.name} refuses a layout: {case}"
            )
            if not isinstance(candidate, tuple):
                candidates = sorted(algorithm.candidates(problem, capabilities), key=lambda c: c.seconds)
                candidate = candidates[(candidate or 0) % len(candidates)].parameters
            choice = Choice(algorithm, candidate, 0.0)
            plan = Plan(choice.recipe(problem, capabilities), device)
        twice = kind == "normal" and case.residual != "out"
        result = run_within_canaries(plan, operands, around_y, y_view, f"{choice} on {case}", twice=twice)

        added = bias.reshape(per_channel) * case.bias, residual * bool(case.residual)
        slopes = np.reshape(problem.activation.slopes or 0, per_channel)
        expected = problem.activation.apply(sum(added, torch_conv(x, weight, None, *case.geometry)), slopes)
        magnitudes = torch_conv(np.abs(x), np.abs(weight), None, *case.geometry)
        if algorithm.name in TILED:
            nearby = largest_nearby(
                x, [TILE * s * d for s, d in zip(case.stride, case.dilation, strict=True)]
            )
            magnitudes = (magnitudes > 0) * torch_conv(
                nearby, largest_nearby(weight, case.taps), None, *case.geometry
            )
        assert_sums(result, expected, sum(map(np.abs, added), magnitudes), case, kind, choice, sum_bound)
    return plan
