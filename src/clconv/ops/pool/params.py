"""The source and the arguments of `params.cl`, and what the pooling algorithms' cost models share."""

import math

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type, c_name
from ...core.layout import ceil_div
from ...core.recipe import Argument, Operand, longs, struct_of
from ...core.window import in_three_axes
from ..common.rounding import rounding_source
from ..common.vectors import lanes, vector_source
from .problem import PoolProblem

#: Windows up to this size are compiled in. Larger ones tend to follow the image's size.
_LARGEST_FIXED_WINDOW = 5
_MOST_UNROLLED_TAPS = 27
#: A mean is summed along one axis after another, so these lengths bound its rounding error.
_LONGEST_PLAIN_SUM = 128

#: Keeps the driver from vectorising across work-items, and from halving our own vectors.
_CPU_KERNEL = "kernel __attribute__((vec_type_hint(acc4), min_vector_width(512)))"

_COMBINE = {"max": "((b) > (a)) | ((b) != (b)) ? (b) : (a)", "avg": "(a) + (b)"}


def params_source(problem: PoolProblem, device: Capabilities, width: int, tasks: int) -> str:
    is_fixed = max(problem.taps) <= _LARGEST_FIXED_WINDOW
    geometry = {"WINDOW": problem.taps, "STRIDE": problem.stride, "DILATION": problem.dilation}
    sizes: dict[str, int | str] = {}
    for name, values in geometry.items():
        for axis, value in zip("DHW", in_three_axes(values, 1), strict=True):
            is_constant = is_fixed or name == "DILATION" or (axis == "D" and problem.rank == 2)
            sizes[f"{name}_{axis}"] = f"{value}L" if is_constant else f"args.{name}_{axis}".lower()
    farthest = max(abs(end) for layout in (problem.input, problem.output) for end in layout.extent)
    overhang = sum(
        (window.span + 16 * window.stride) * (abs(step) + 1)
        for window, step in zip(problem.windows, problem.input.strides[2:], strict=True)
    )
    is_small = device.kind == "gpu" and max(farthest + overhang, tasks, problem.input.size) < 2**30
    constants = source.defines(
        **{name: f"((offset_t){value})" for name, value in sizes.items()},
        offset_t="int" if is_small else "long", task_t="uint" if tasks < 2**31 else "ulong",
        IS_VOLUME=problem.rank == 3, IS_MEAN=problem.kind == "avg", COUNTS_PADDING=problem.counts_padding,
        NEUTRAL="REAL(0.0)" if problem.kind == "avg" else "((acc_t)-INFINITY)",
        CHANNELS_INSIDE=problem.has_channels_inside, UNROLL_WINDOW='_Pragma("unroll")' if is_fixed else "",
        UNROLL_PLANES='_Pragma("unroll")' if is_fixed and problem.area <= _MOST_UNROLLED_TAPS else "",
        KERNEL=_CPU_KERNEL if device.kind == "cpu" else "kernel",
        WIDTH=width, vector_t=f"acc{width}", GET=f"get{width}", PUT=f"put{width}",
    )  # fmt: skip
    combine = f"#define COMBINE(a, b) ({_COMBINE[problem.kind]})\n"
    return vector_source(problem.dtype, device) + constants + combine + _division(problem, device, width)


def _division(problem: PoolProblem, device: Capabilities, width: int) -> str:
    acc_type = accumulator_type(problem.dtype)
    scalar, vector = c_name(acc_type), c_name(acc_type, width)
    if problem.kind == "max":
        return "#define MEAN1(total, count) total\n#define MEAN(total, count) total\n"
    return rounding_source([scalar, vector], device) + (
        f"#define MEAN1(total, count) divide_{scalar}(total, count)\n"
        f"#define MEAN(total, count) divide_{vector}(total, ({vector})(count))\n"
    )


def params_arguments(problem: PoolProblem) -> tuple[Argument, ...]:
    """The arguments that POOL_PARAMETERS receives."""
    x, y = problem.input, problem.output
    sizes = *x.shape[:2], *x.shape[-2:], *y.shape[-2:], *problem.taps[-2:], *problem.stride[-2:]
    x_strides, y_strides = (longs(*z.strides[:2], *z.strides[-2:]) for z in (x, y))
    arguments: tuple[Argument, ...] = (
        Operand("input"),
        *x_strides,
        Operand("output"),
        *y_strides,
        *longs(*sizes, *sum(problem.padding[-2:], ())),
    )
    if problem.rank == 2:
        return arguments
    window = problem.windows[0]
    depth = x.strides[2], y.strides[2], x.shape[2], y.shape[2], window.size, window.stride, *window.padding
    return *arguments, struct_of(*longs(*depth))


def channel_lanes(problem: PoolProblem, device: Capabilities) -> str:
    return source.defines(X_LANES=lanes(problem.input, 1, device), Y_LANES=lanes(problem.output, 1, device))


def whole_channel_vectors(problem: PoolProblem, device: Capabilities) -> int:
    """The widest vector along the channels that leaves none over."""
    if not problem.has_channels_inside:
        return 1
    return math.gcd(problem.channels, lanes(problem.input, 1, device), widest_vector(problem, device))


def widest_vector(problem: PoolProblem, device: Capabilities) -> int:
    return min(2 * device.vector_width, 16) if device.kind == "cpu" else 16 // problem.dtype.itemsize


def long_sum_refusal(problem: PoolProblem) -> str | None:
    if problem.kind == "avg" and max(problem.taps) > _LONGEST_PLAIN_SUM:
        return f"averages windows of at most {_LONGEST_PLAIN_SUM} pixels a side"
    return None


def estimate(
    problem: PoolProblem, device: Capabilities, items: int, loads_each: float, waste: float = 1
) -> float:
    """Seconds for `items` work-items. `waste` is the factor by which their order of reading slows memory."""
    memory = (problem.input.nbytes * waste + problem.output.nbytes) / device.memory_rate
    if device.kind == "cpu":
        cycles = ceil_div(items, device.cores) * (3 * loads_each + 60)
    else:  # a full GPU is bound by the rate of issuing loads, and a nearly empty one by their latency
        cycles = max(items * (loads_each + 10) / (8 * device.cores), 100 * loads_each)
    return memory + cycles / device.clock_hz + 3e-6
