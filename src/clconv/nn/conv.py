"""`conv2d` and `Conv2d`: arguments in, a problem out."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from ..core.activation import Activation
from ..core.element_types import FLOAT32
from ..core.errors import ArgumentError
from ..core.layout import CHANNELS_LAST, DType, Layout, Shape
from ..core.precision import precision_named
from ..core.recipe import Packed
from ..core.window import Padding, Pair, Windows, windows_of, with_same_padding
from ..ops.conv.forward.algorithms import ALGORITHMS
from ..ops.conv.problem import ConvProblem, check_limits, output_shape
from ..planning import planner
from ..planning.choice import check_name
from ..planning.explain import explain
from ..planning.ranking import algorithm_names
from ..planning.tuner import DEFAULT_BUDGET
from ..runtime.call import Call, as_array
from ..runtime.device import Device, DeviceSpec, memory_of
from ..runtime.fifo_cache import FifoCache
from ..runtime.memory import Memory
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, distance, reinterpret
from . import arguments
from .arguments import AnyArray, OneOrTwo

PaddingSpec: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]

_SHAPES_KEPT = 256

#: Cached, since every call of a function such as `conv2d` needs its windows.
_windows_of = lru_cache(maxsize=1024)(windows_of)


class ConvSettings(NamedTuple):
    """A convolution's checked arguments, other than its arrays. Pickles hold its fields by position."""

    weight_shape: Shape
    windows: Windows
    #: Whether the padding is "same". That depends on the input's size, so `windows_for` fills it in.
    pads_same: bool
    groups: int
    activation: Activation
    allows_tf32: bool
    is_exact: bool

    @classmethod
    def check(
        cls, weight: AnyArray, bias: AnyArray | None, stride: Any, padding: Any, dilation: Any, groups: Any,
        activation: Any, precision: Any,
    ) -> "ConvSettings":  # fmt: skip
        if weight.ndim != 4 or not weight.size:
            raise ArgumentError(
                f"weight must have shape (out_channels, in_channels / groups, height, width), with no axis "
                f"empty, not {weight.shape}"
            )
        channels, groups = weight.shape[0], arguments.integer("groups", groups, 1)
        if channels % groups:
            raise ArgumentError(f"groups={groups} does not divide the weight's {channels} output channels")
        if bias is not None and bias.shape != (channels,):
            raise ArgumentError(
                f"bias must have shape ({channels},), one for each output channel, not {bias.shape}"
            )
        stride, padding = arguments.pair("stride", stride, 1), _padding(padding)
        windows = _windows_of(weight.shape[2:], stride, padding, arguments.pair("dilation", dilation, 1))
        activation = arguments.activation_for(activation, channels)
        return cls(weight.shape, windows, padding is None, groups, activation, *precision_named(precision))

    def windows_for(self, input: Shape) -> Windows:
        return with_same_padding(self.windows, input[-2:]) if self.pads_same else self.windows

    def result_shape(self, input: AnyArray) -> Shape:
        arguments.check_images(input)
        return _result_shape(self, input.shape)

    def problem(self, layouts: dict[str, Layout]) -> ConvProblem:
        """`layouts` are the operands', with or without the batch axis."""
        required = layouts["input"], layouts["weight"], layouts["output"]
        return _problem(self, *required, layouts.get("bias"), layouts.get("residual"))

    def place(self, call: Call, input: AnyArray, residual: AnyArray | None, out: Any) -> dict[str, Tensor]:
        """The input, the residual and the output, on the device."""
        dtype, shape = arguments.computed_type(input), self.result_shape(input)
        call.require(dtype)
        operands = {"output": call.write(out, shape, dtype, _channels_last(shape))}
        arguments.check_apart(out, "the input", input)
        arguments.check_apart(out, "the residual", residual, may_be_same=True)
        if residual is not None:
            z = call.read(residual, dtype)
            operands["residual"] = reinterpret(z, _broadcast(z._layout, shape))
        operands["input"] = call.read(input, dtype)
        return operands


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


@lru_cache(maxsize=1024)
def _result_shape(settings: ConvSettings, input: Shape) -> Shape:
    if 0 in input[-2:]:
        raise ArgumentError(f"input of shape {input} has no pixels; only the batch may be empty")
    s, batched = settings, (1, *input)[-4:]
    shape = output_shape(batched, s.weight_shape, s.windows_for(input), s.groups)
    return shape[-len(input) :]


@lru_cache(maxsize=1024)
def _problem(
    settings: ConvSettings, x: Layout, weight: Layout, y: Layout, bias: Layout | None, residual: Layout | None
) -> ConvProblem:
    s = settings
    problem = ConvProblem(
        input=_batched(x),
        weight=weight,
        output=_batched(y),
        windows=s.windows_for(x.shape),
        groups=s.groups,
        bias=bias,
        residual=residual and _batched(residual),
        activation=s.activation,
        allows_tf32=s.allows_tf32 and x.dtype == FLOAT32,
        is_exact=s.is_exact,
    )
    check_limits(problem)
    return problem


def _broadcast(residual: Layout, shape: Shape) -> Layout:
    if residual.shape == shape:
        return residual
    added = len(shape) - len(residual.shape)
    lengths, strides = (1,) * added + residual.shape, (0,) * added + residual.strides
    if added < 0 or any(n not in (1, wanted) for n, wanted in zip(lengths, shape, strict=True)):
        raise ArgumentError(
            f"residual of shape {residual.shape} does not broadcast to the output's shape {shape}"
        )
    strides = tuple(stride * (n > 1) for n, stride in zip(lengths, strides, strict=True))
    return residual._replace(shape=shape, strides=strides)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: OneOrTwo = 1,
    padding: PaddingSpec = 0,
    dilation: OneOrTwo = 1,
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
    input, weight = as_array("input", input), as_array("weight", weight)
    bias, residual = _optional("bias", bias), _optional("residual", residual)
    settings = ConvSettings.check(weight, bias, stride, padding, dilation, groups, activation, precision)
    with Call(input, device, weight=weight, bias=bias, residual=residual, out=out) as call:
        operands = settings.place(call, input, residual, out)
        if operands["output"].size:
            operands |= _read_weights(call, weight, bias, operands["input"].dtype)
            planner.run(settings.problem(_layouts(operands)), call.device, algorithm, operands)
        return call.result()


class _Bound(NamedTuple):
    """All that a repeated call needs."""

    plan: Plan
    packed: list[Any]
    output: Layout
    nbytes: int
    memory: Memory


class Conv2d:
    """A convolution layer, which copies and packs its weights once. The arguments are those of `conv2d`.

    Without a `device` it runs where its input is, and a host array goes to the default device.
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        stride: OneOrTwo = 1,
        padding: PaddingSpec = 0,
        dilation: OneOrTwo = 1,
        groups: int = 1,
        *,
        activation: str | Activation | None = None,
        precision: str = "highest",
        algorithm: str | None = None,
        device: DeviceSpec = None,
    ) -> None:
        weight, bias = as_array("weight", weight), _optional("bias", bias)
        self._settings = ConvSettings.check(
            weight, bias, stride, padding, dilation, groups, activation, precision
        )
        check_name(algorithm, ALGORITHMS)
        self._algorithm = algorithm
        self._device: Device | None = None
        if device is not None or isinstance(weight, Tensor) or isinstance(bias, Tensor):
            self._device = Call(weight, device, bias=bias).device
        self._weight, self._bias = weight.copy(), None if bias is None else bias.copy()
        self._forget()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._packed: dict[Device, dict[Packed, Any]] = {}
        self._bound: FifoCache[tuple[Any, ...], _Bound] = FifoCache(_SHAPES_KEPT)
        #: The fast path, by `_signature`: calls on tensors that have passed every check, and that convert nothing.
        self._repeated: FifoCache[tuple[Any, ...] | None, _Bound] = FifoCache(_SHAPES_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("_settings", "_algorithm", "_device", "_weight", "_bias")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def __repr__(self) -> str:
        s = self._settings
        _, stride, dilation, padding = zip(*s.windows, strict=True)
        return (
            f"<clconv.Conv2d weight={s.weight_shape} stride={stride} padding={'same' if s.pads_same else padding} "
            f"dilation={dilation} groups={s.groups} activation={s.activation!r}>"
        )

    def __call__(self, x: Any, residual: Any = None, out: Any = None) -> Any:
        """`activation(convolution of x + bias + residual)`, written to `out` if there is one."""
        signature = _signature(x, residual, out)
        bound = self._repeated.get(signature)
        if bound is not None:
            if out is None:
                out = Tensor(x._device, bound.memory.buffer(bound.nbytes), bound.output)
            bound.plan.run({"input": x, "output": out, "residual": residual}, bound.packed)
            return out
        x, residual = as_array("input", x), _optional("residual", residual)
        with Call(x, self._device, residual=residual, out=out) as call:
            operands = self._settings.place(call, x, residual, out)
            output = operands["output"]
            if output.size:
                key = call.device, *[tensor._layout for tensor in operands.values()]
                if bound := self._bound.get(key):
                    bound.plan.run(operands, bound.packed)
                else:
                    bound = self._bound.remember(key, self._first_run(call, operands))
                if signature and x.dtype == output.dtype and (residual is None or residual.dtype == x.dtype):
                    self._repeated.remember(signature, bound)
            return call.result()

    def _first_run(self, call: Call, operands: dict[str, Tensor]) -> _Bound:
        output = operands["output"]._layout
        weights = _read_weights(call, self._weight, self._bias, output.dtype)

        def pack_and_run(plan: Plan) -> _Bound:
            with self._lock:
                kept = self._packed.setdefault(call.device, {})
                new = dict(kept)  # so that weights packed for a kernel that fails are freed
                packed = plan.pack(weights, new)
                planner.run_first(plan, operands, packed)
                kept |= new
            return _Bound(plan, packed, output, output.nbytes, memory_of(call.device))

        problem = self._settings.problem(_layouts(operands | weights))
        return planner.with_plan(problem, call.device, self._algorithm, pack_and_run)

    def _problem(self, x: Any) -> tuple[ConvProblem, Device]:
        x = as_array("input", x)
        with Call(x, self._device) as call:
            operands = self._settings.place(call, x, None, None)
            if not operands["output"].size:
                raise ArgumentError(f"x of shape {x.shape} is an empty batch, for which nothing runs")
            operands |= _read_weights(call, self._weight, self._bias, operands["input"].dtype)
            return self._settings.problem(_layouts(operands)), call.device

    def algorithms(self, x: Any) -> list[str]:
        """The algorithms that can run this input on this device, the likeliest to be fastest first."""
        return algorithm_names(*self._problem(x))

    def tune(self, x: Any, *, budget: float | None = DEFAULT_BUDGET) -> None:
        """Verifies and times the candidates for inputs like `x`, uses the best, and remembers it on disk.

        Only the shape, type and layout of `x` matter. No further candidate is started after `budget` seconds,
        and a later call goes on from there.
        """
        try:
            planner.tune_with_bar(*self._problem(x), self._algorithm, budget)
        finally:
            self._forget()

    def explain(self, x: Any) -> str:
        """For people: the algorithm that runs this input, its parameters, why, and its source."""
        return explain(*self._problem(x), self._algorithm)


def _signature(x: Any, residual: Any, out: Any) -> tuple[Any, ...] | None:
    """All that the checks and the plan depend on, if every array is a tensor."""
    if type(x) is not Tensor:
        return None
    signature: tuple[Any, ...] = x._device, x._layout
    if residual is not None:
        if type(residual) is not Tensor:
            return None
        signature += "residual", residual._device, residual._layout
    if out is not None:
        if type(out) is not Tensor:
            return None
        # With their layouts, the distance decides whether two tensors overlap.
        signature += "out", out._device, out._layout, distance(out, x), distance(out, residual)
    return signature


def _optional(name: str, value: Any) -> AnyArray | None:
    return None if value is None else as_array(name, value)


def _read_weights(call: Call, weight: AnyArray, bias: AnyArray | None, dtype: DType) -> dict[str, Tensor]:
    weights = {"weight": call.read(weight, dtype)}
    return weights if bias is None else weights | {"bias": call.read(bias, dtype)}


def _layouts(operands: dict[str, Tensor]) -> dict[str, Layout]:
    return {name: tensor._layout for name, tensor in operands.items()}


def _channels_last(shape: Shape) -> Shape:
    return CHANNELS_LAST if len(shape) == 4 else (1, 2, 0)


def _batched(layout: Layout) -> Layout:
    """The layout with a batch axis, and with canonical strides so that equal problems compare equal.

    NumPy gives an axis of length 1 any stride, so it gets the one that a channels-last array has.
    """
    shape, strides = (1, *layout.shape)[-4:], [0, *layout.strides][-4:]
    span = 1
    for axis in reversed(CHANNELS_LAST):
        if shape[axis] == 1:
            strides[axis] = span
        span = strides[axis] * shape[axis]
    return layout._replace(shape=shape, strides=tuple(strides))


def _padding(padding: Any) -> Padding | None:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ArgumentError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
        return None if padding == "same" else ((0, 0), (0, 0))
    parts = list(padding) if arguments.is_sequence(padding) else [padding]
    if len(parts) not in (1, 2):
        raise ArgumentError(
            f"padding must be an integer, (h, w) or ((top, bottom), (left, right)), not {padding!r}"
        )
    return arguments.pair("padding", parts[0], 0), arguments.pair("padding", parts[-1], 0)
