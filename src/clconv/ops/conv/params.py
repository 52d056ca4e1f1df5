"""The macros and arguments of `params.cl` and `epilogue.cl`.

What the weights fix is compiled in. The sizes of the images are passed at run time.
"""

import math
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core import source
from ...core.activation import Activation
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import DType, Layout, round_up
from ...core.recipe import Argument, Operand, Scratch, Table
from ...core.window import Window, in_three_axes
from ..common.activations import epilogue_with_numbers
from ..common.epilogue import FusedEpilogue, channel_operands
from ..common.rounding import rounding_option
from ..common.vectors import lanes, vector_source
from .packing import OPERAND_OVERHANG, packed_bias
from .problem import ConvProblem

#: The struct `Sizes`, for each rank.
_SIZES = {2: struct.Struct("=12q8i4I"), 3: struct.Struct("=12q8i4I3q3i2I4x")}
#: The fields of the struct `Counts`.
_COUNTS = "abcd"


class Input(NamedTuple):
    """What a kernel reads as `x`: the caller's input, or a reordered copy of it."""

    argument: Operand | Scratch
    layout: Layout


class Count(NamedTuple):
    """A macro's value that a kernel takes at run time, so that layers which differ only in it share the kernel.

    The compiler still knows the remainder by `unit`, and that it is at least `unit`. A unit of 0 compiles it in.
    """

    value: int
    unit: int

    @property
    def is_variable(self) -> bool:
        """Otherwise it is compiled in after all."""
        return 0 < self.unit <= self.value <= self.unit * 2**16


def compiled_in(counts: Mapping[str, Count]) -> dict[str, Count]:
    return {name: Count(count.value, 0) for name, count in counts.items()}


class KernelParams(NamedTuple):
    source: str
    #: The values for CONV_PARAMETERS.
    arguments: tuple[Argument, ...]


def kernel_params(
    problem: ConvProblem,
    device: Capabilities,
    x: Input | None = None,
    *,
    across_groups: bool = False,
    counts: Mapping[str, Count] | None = None,
    any_residual: bool = False,
) -> KernelParams:
    """The source that goes in front of a convolution kernel, and the kernel's first arguments.

    `across_groups` is for a kernel whose vectors are aligned to channel 0, not to each convolution group's first.
    `counts` defines up to four macros, which may replace IN_C, OUT_C and GROUPS. If any of them is variable, so are
    the pitches. With `any_residual`, a layer without a residual has the source of one that adds a channels-last one.
    """
    x = x or Input(Operand("input"), problem.input)
    residual, by_channel = problem.residual, channel_operands(problem.activation)
    acc_type = accumulator_type(problem.dtype)
    grouped = problem.groups > 1 and not across_groups
    out_starts = problem.out_channels if grouped else 0
    is_flat = all(pixel_stride(layout) is not None for layout in (problem.output, residual) if layout)

    added = residual or (problem.output if any_residual else None)
    extras = _extras(
        problem.activation, problem.dtype, device, problem.groups, problem.in_channels, problem.out_channels,
        problem.output.shape[1], added.strides[1] == 1 if added else None, residual is not None,
        tuple(counts.items() if counts else ()),
    )  # fmt: skip
    arguments = x.argument, Operand("output"), _sizes(problem, x.layout), packed_bias(problem, device)

    reach = max(abs(end) for end in x.layout.extent) + sum(
        sum(padding) * abs(stride)
        for padding, stride in zip(problem.padding, x.layout.strides[2:], strict=True)
    )
    depth, height, width = in_three_axes(problem.windows, Window())
    constants = source.defines(
        **extras.counts,
        IS_VOLUME=problem.rank == 3, TAPS_D=depth.size, TAPS_H=height.size, TAPS_W=width.size,
        STRIDE_D=depth.stride, STRIDE_H=height.stride, STRIDE_W=width.stride,
        DILATION_D=depth.dilation, DILATION_H=height.dilation, DILATION_W=width.dilation,
        pixel_t="uint" if problem.pixels < 2**30 else "ulong",
        offset_t="int" if reach * problem.dtype.itemsize < 2**30 else "long",  # holds any byte offset into x
        X_CONTIGUOUS=x.layout.strides[1] == 1, Y_CONTIGUOUS=problem.output.strides[1] == 1,
        X_PITCH=0 if extras.has_variables else _dense_pitch(x.layout),
        Y_PITCH=0 if extras.has_variables else _dense_pitch(problem.output),
        X_LANES=lanes(x.layout, 1, device, x.layout.shape[1] // problem.groups if grouped else 0),
        Y_LANES=lanes(problem.output, 1, device, out_starts),
        Z_LANES=lanes(added, 1, device, out_starts) if added else 1,
        OPERAND_LANES=0 if device.kind == "cpu" else math.gcd(16 // acc_type.itemsize, out_starts),
        OUTPUT_IS_FLAT=is_flat, HAS_RESIDUAL="(args.z != 0)" if any_residual else residual is not None,
        CHANNEL_OPERANDS=len(by_channel), HAS_NUMBERS=extras.has_numbers,
        RESIDUAL_IS_LATE=isinstance(problem.activation, FusedEpilogue) and problem.activation.takes_residual,
        RESIDUAL_IS_SCALED=isinstance(problem.activation, FusedEpilogue) and problem.activation.scales_residual,
        EXTRA_PARAMETERS=extras.parameters, EXTRA_FIELDS=extras.fields,
    )  # fmt: skip
    text = (
        rounding_option(problem.activation, device)
        + vector_source(problem.dtype, device)
        + extras.epilogue
        + constants
    )
    return KernelParams(text + source.include(__file__, "epilogue.cl"), (*arguments, *extras.arguments))


class _Extras(NamedTuple):
    """The part of a kernel's parameters that no size changes."""

    #: The macros for the channels, and those that give the parameters after the bias, with their `arguments`.
    counts: dict[str, int | str]
    parameters: str
    fields: str
    arguments: tuple[Argument, ...]
    epilogue: str
    has_numbers: bool
    has_variables: bool


@lru_cache(maxsize=source.PARTS_KEPT)
def _extras(
    activation: Activation, dtype: DType, device: Capabilities, groups: int, in_channels: int, out_channels: int,
    all_channels: int, residual_is_contiguous: bool | None, has_residual: bool, counts: tuple[tuple[str, Count], ...],
) -> _Extras:  # fmt: skip
    """`all_channels` are the output's. `residual_is_contiguous` is None if the kernel takes no residual."""
    by_channel, acc_type, arguments = channel_operands(activation), accumulator_type(dtype), list[Argument]()
    parameters, fields = "", "0, 0, 0, 0, 0"
    operand_pitch = round_up(all_channels + OPERAND_OVERHANG, 16)
    if by_channel:
        parameters += ", const global acc_t *slopes"
        padded = np.zeros((len(by_channel), operand_pitch), acc_type)
        padded[:, :all_channels] = by_channel
        arguments.append(Table(padded.tobytes()))
    if residual_is_contiguous is not None:
        parameters += ", const global data_t *z, long z_offset"
        fields = (
            f"z + z_offset, given.z_n, {1 if residual_is_contiguous else 'given.z_c'}, given.z_h, given.z_w"
        )
        arguments += [Operand("residual")] if has_residual else [Table(b""), np.int64(0)]
    epilogue, numbers = epilogue_with_numbers(activation, dtype, device, "args.numbers")
    if numbers:
        parameters, fields = f"{parameters}, const acc8 numbers", f"{fields}, numbers"
        with np.errstate(over="ignore"):
            arguments.append(np.bytes_(np.array([*numbers, *[0] * (8 - len(numbers))], acc_type).tobytes()))
    macros: dict[str, int | str] = {"IN_C": in_channels, "OUT_C": out_channels}
    macros |= {"GROUPS": groups, "OPERAND_PITCH": operand_pitch}
    macros |= {name: count.value for name, count in counts}
    variables = {name: count for name, count in counts if count.is_variable}
    if variables:
        parameters, fields = f"{parameters}, const Counts counts", f"{fields}, counts"
        macros["OPERAND_PITCH"] = f"((GROUPS * OUT_C + {OPERAND_OVERHANG + 15}) / 16 * 16)"
        units = np.zeros(len(_COUNTS), np.uint16)
        for index, (name, count) in enumerate(variables.items()):
            units[index], rest = divmod(count.value - count.unit, count.unit)
            macros[name] = f"({count.unit} * args.counts.{_COUNTS[index]} + {count.unit + rest})"
        arguments.append(np.bytes_(units.tobytes()))
    fields = f"{'slopes' if by_channel else 0}, {fields}"
    return _Extras(macros, parameters, fields, tuple(arguments), epilogue, bool(numbers), bool(variables))


def _sizes(problem: ConvProblem, x: Layout) -> Argument:
    """The value for `Sizes` in params.cl."""
    layouts = x, problem.output, problem.residual or problem.output
    fields: list[int | np.uint32] = []
    for layout in layouts:
        step = pixel_stride(layout)  # differs from the stride along a row only where rows hold one pixel
        fields += *layout.strides[:2], layout.strides[-2], layout.strides[-1] if step is None else step
    (top, _), (left, _) = problem.padding[-2:]
    fields += problem.batch, *problem.in_size[-2:], *problem.out_size[-2:], top, left, problem.runs_backwards
    fields += *division_magic(problem.out_size[-2]), *division_magic(problem.out_size[-1])
    if problem.rank == 3:
        fields += (layout.strides[2] for layout in layouts)
        fields += problem.in_size[0], problem.out_size[0], problem.padding[0][0]
        fields += division_magic(problem.out_size[0])
    return np.bytes_(_SIZES[problem.rank].pack(*fields))


def pixel_stride(layout: Layout) -> int | None:
    """The step from each pixel of the batch to the next, if it is always the same."""
    step, span = None, 1
    for axis in (*range(len(layout.shape) - 1, 1, -1), 0):
        if layout.shape[axis] > 1:
            step = layout.strides[axis] if step is None else step
            if layout.strides[axis] != step * span:
                return None
            span *= layout.shape[axis]
    return layout.strides[-1] if step is None else step


def division_magic(divisor: int) -> tuple[np.uint32, np.uint32]:
    """(m, s) such that n // divisor is (mul_hi(n, m) + n) >> s for every n below 2³¹."""
    shift = (divisor - 1).bit_length()
    return np.uint32(2**32 * (2**shift - divisor) // divisor + 1), np.uint32(shift)


def _dense_pitch(layout: Layout) -> int:
    """The stride between pixels if the layout is dense channels-last, else 0. Kernels compile it in as a constant."""
    return layout.shape[1] if pixel_stride(layout) == layout.shape[1] else 0
