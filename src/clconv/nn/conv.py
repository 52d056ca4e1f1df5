"""The forward convolutions, as functions and as layers. Pickles name the classes of this module."""

from typing import Any

from ..core.activation import Activation
from ..core.layout import Shape
from ..core.window import Padding, Pair, windows_of
from ..planning import planner
from ..runtime.call import Call, as_array
from ..runtime.device import DeviceSpec
from .arguments import PaddingSpec, PerAxis, optional_array
from .layer import ConvLayer
from .settings import ConvSettings, layouts_of, read_weights


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`conv2d` for signals, with the arguments of `torch.nn.functional.conv1d`.

    Args:
        input: (N, C, L) or (C, L).
        weight: (K, C / groups, S).
        padding: an int, `((left, right),)`, "valid" or "same".
    """
    return _convolve(
        1, input, weight, bias, stride, padding, dilation, groups, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`activation(convolution + bias + residual)`, with the arguments of `torch.nn.functional.conv2d`.

    The weights are packed anew on each call: `Conv2d` is faster for weights that stay the same.

    Args:
        input: (N, C, H, W) or (C, H, W). A host array gives a NumPy array, and a `Tensor` a `Tensor`.
        weight: (K, C / groups, R, S).
        bias: (K,).
        padding: an int, `(h, w)`, `((top, bottom), (left, right))`, "valid" or "same".
        activation: a name such as "relu", or an `Activation`.
        residual: any array that broadcasts to the output.
        precision: "exact" allows only plain sums, and "high" lets float32 be multiplied as TF32.
        algorithm: one of `Conv2d.algorithms`; it runs or raises. One that PoCL before 7 miscompiles gives a warning
            there, and the default runs.
        out: an array or view of the result's shape and type. It may be the residual.
    """
    return _convolve(
        2, input, weight, bias, stride, padding, dilation, groups, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PaddingSpec = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    activation: str | Activation | None = None,
    residual: Any = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """`conv2d` for volumes and videos, with the arguments of `torch.nn.functional.conv3d`.

    Args:
        input: (N, C, D, H, W) or (C, D, H, W).
        weight: (K, C / groups, Q, R, S).
        padding: an int, `(d, h, w)`, `((front, back), (top, bottom), (left, right))`, "valid" or "same".
    """
    return _convolve(
        3, input, weight, bias, stride, padding, dilation, groups, activation, residual, precision,
        algorithm, out, device,
    )  # fmt: skip


def _convolve(
    rank: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any,
    activation: Any, residual: Any, precision: Any, algorithm: str | None, out: Any, device: DeviceSpec,
) -> Any:  # fmt: skip
    input, weight = as_array("input", input), as_array("weight", weight)
    bias, residual = optional_array("bias", bias), optional_array("residual", residual)
    settings = ConvSettings.check(
        weight, bias, stride, padding, dilation, groups, activation, precision, rank
    )
    with Call(input, device, weight=weight, bias=bias, residual=residual, out=out) as call:
        operands = settings.place(call, input, residual, out)
        if operands["output"].size:
            operands |= read_weights(call, weight, bias, operands["input"].dtype)
            planner.run(settings.problem(layouts_of(operands)), call.device, algorithm, operands)
        return call.result()


class Conv1d(ConvLayer):
    """`Conv2d` for signals, with the same methods. The arguments are those of `conv1d`."""

    _rank = 1


class Conv2d(ConvLayer):
    """A convolution layer, which copies and packs its weights once. The arguments are those of `conv2d`.

    Without a `device` it runs where its input is, and a host array goes to the default device.
    """

    _rank = 2


class Conv3d(ConvLayer):
    """`Conv2d` for volumes and videos, with the same methods. The arguments are those of `conv3d`."""

    _rank = 3


class Settings:
    """The name and the fields under which older pickles of a `Conv2d` hold its `ConvSettings`."""

    def __new__(  # type: ignore[misc]
        cls,
        weight_shape: Shape,
        stride: Pair,
        padding: Padding | None,
        dilation: Pair,
        groups: int,
        activation: Activation,
        allows_tf32: bool,
        is_exact: bool = False,
    ) -> ConvSettings:
        windows = windows_of(weight_shape[2:], stride, padding, dilation)
        return ConvSettings(weight_shape, windows, padding is None, groups, activation, allows_tf32, is_exact)
