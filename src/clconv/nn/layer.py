"""What `Conv1d`, `Conv2d` and `Conv3d` share: packed weights, and a fast path for repeated calls."""

import threading
from typing import Any, ClassVar, NamedTuple

from ..core.activation import Activation
from ..core.errors import ArgumentError
from ..core.layout import Layout
from ..core.recipe import Packed
from ..ops.conv.forward.algorithms import ALGORITHMS
from ..ops.conv.problem import ConvProblem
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
from ..runtime.tensor import Tensor, distance
from .arguments import PaddingSpec, PerAxis, optional_array
from .settings import ConvSettings, layouts_of, read_weights

_SHAPES_KEPT = 256


class _Bound(NamedTuple):
    """All that a repeated call needs."""

    plan: Plan
    packed: list[Any]
    output: Layout
    nbytes: int
    memory: Memory


class ConvLayer:
    #: The number of spatial axes.
    _rank: ClassVar[int]

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        stride: PerAxis = 1,
        padding: PaddingSpec = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        activation: str | Activation | None = None,
        precision: str = "highest",
        algorithm: str | None = None,
        device: DeviceSpec = None,
    ) -> None:
        weight, bias = as_array("weight", weight), optional_array("bias", bias)
        self._settings = ConvSettings.check(
            weight, bias, stride, padding, dilation, groups, activation, precision, self._rank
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
            f"<clconv.Conv{self._rank}d weight={s.weight_shape} stride={stride} "
            f"padding={'same' if s.pads_same else padding} dilation={dilation} "
            f"groups={s.groups} activation={s.activation!r}>"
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
        x, residual = as_array("input", x), optional_array("residual", residual)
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
        weights = read_weights(call, self._weight, self._bias, output.dtype)

        def pack_and_run(plan: Plan) -> _Bound:
            with self._lock:
                kept = self._packed.setdefault(call.device, {})
                new = dict(kept)  # so that weights packed for a kernel that fails are freed
                packed = plan.pack(weights, new)
                planner.run_first(plan, operands, packed)
                kept |= new
            return _Bound(plan, packed, output, output.nbytes, memory_of(call.device))

        problem = self._settings.problem(layouts_of(operands | weights))
        return planner.with_plan(problem, call.device, self._algorithm, pack_and_run)

    def _problem(self, x: Any) -> tuple[ConvProblem, Device]:
        x = as_array("input", x)
        with Call(x, self._device) as call:
            operands = self._settings.place(call, x, None, None)
            if not operands["output"].size:
                raise ArgumentError(f"x of shape {x.shape} is an empty batch, for which nothing runs")
            operands |= read_weights(call, self._weight, self._bias, operands["input"].dtype)
            return self._settings.problem(layouts_of(operands)), call.device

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
