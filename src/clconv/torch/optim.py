"""SGD, Adam and AdamW for resident parameters. A parameter group takes one launch, and its state stays on the device.

They are subclasses of PyTorch's, with the same arguments and the same `state_dict`. PyTorch's own code updates any
parameter that is not resident.
"""

import inspect
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils import _pytree as pytree

from ..core.errors import ArgumentError
from ..ops.multi_tensor import formulas
from ..ops.multi_tensor.formulas import Formula
from . import multi_tensor
from .device_tensor import DeviceTensor, untraced, wrapper
from .multi_tensor import are_alike
from .placement import Placement
from .residence import COHERENCE, Residence, allocate_together

__all__ = ["SGD", "Adam", "AdamW"]

_Group = dict[str, Any]
_NO_STATE: dict[str, Any] = {}
K = TypeVar("K")


class _Work(NamedTuple):
    """The resident parameters of one group that a step updates."""

    #: For each: itself, the tensors of its state, and its gradient.
    rows: list[tuple[DeviceTensor, ...]]
    #: Their entries of `Optimizer.state`, if they have state.
    states: list[dict[str, Any]]
    #: Whether this step has made its state.
    are_new: list[bool]


class _Memo:
    """What one group's last step worked out. The next checks that it still holds, in a fraction of the time."""

    def __init__(self) -> None:
        self.placement: Placement | None = None
        self._steps, self._addresses = torch.empty(0), list[int]()

    def steps_of(self, states: Sequence[dict[str, Any]]) -> torch.Tensor:
        """A vector whose elements are the states' entries "step", so that one addition counts for all."""
        if [state["step"].data_ptr() if "step" in state else 0 for state in states] != self._addresses:
            dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
            with torch.inference_mode(False):
                self._steps = torch.tensor(
                    [float(state.get("step", 0)) for state in states], dtype=dtype, device="cpu"
                )
            for state, step in zip(states, self._steps.unbind(), strict=True):
                state["step"] = step
            self._addresses = [state["step"].data_ptr() for state in states]
        return self._steps


class _OnDevice(torch.optim.Optimizer):
    #: `GradScaler` then unscales the gradients itself, even with `fused=True`.
    _step_supports_amp_scaling = property(lambda self: False, lambda self, value: None)

    @untraced
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have gradients. A `closure` computes those first, and its loss is returned."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        groups, on_host = self.param_groups, []
        # Made here, since PyTorch pickles only an optimiser's own attributes.
        memos: defaultdict[int, _Memo] = vars(self).setdefault("_memos", defaultdict(_Memo))
        with torch.no_grad():
            for index, group in enumerate(groups):
                if group["differentiable"]:
                    raise ArgumentError(
                        "clconv's optimisers cannot be differentiable; use those of torch.optim"
                    )
                with COHERENCE:
                    if others := self._step_group(group, memos[index]):
                        on_host.append(group | {"params": others})
            if on_host:
                try:
                    self.param_groups = on_host
                    inspect.unwrap(super().step.__func__)(self)  # type: ignore[attr-defined]
                finally:
                    self.param_groups = groups
        return loss

    def state_dict(self) -> dict[str, Any]:
        """PyTorch's own format, with a plain copy of each tensor."""
        return pytree.tree_map_only(torch.Tensor, lambda x: x.cpu().clone(), super().state_dict())  # type: ignore[no-any-return]

    def _state_names(self, group: _Group) -> list[str]:
        """Those of the tensors that the kernel keeps for each parameter."""
        raise NotImplementedError

    def _update(self, group: _Group, work: _Work, memo: _Memo) -> None:
        raise NotImplementedError

    def _step_group(self, group: _Group, memo: _Memo) -> list[torch.Tensor]:
        """Updates the resident parameters that have gradients, and returns the others that have."""
        names, gradients = self._state_names(group), [parameter.grad for parameter in group["params"]]
        is_used = [gradient is not None for gradient in gradients]
        parameters, gradients = (list(compress(column, is_used)) for column in (group["params"], gradients))
        states = [self.state.get(parameter, _NO_STATE) for parameter in parameters] if names else []
        columns = [[state.get(name) for state in states] for name in names]
        rows = list(zip(parameters, *columns, gradients, strict=True))
        if memo.placement and memo.placement.fits(rows):
            work, others = _Work(rows, states, [False] * len(rows)), []
        else:
            memo.placement = None
            pairs = [(parameter, _gradient_of(parameter)) for parameter in parameters]
            others = [parameter for parameter, gradient in pairs if gradient is None]
            work = self._prepared([pair for pair in pairs if pair[1] is not None], names)
            parameters = [row[0] for row in work.rows]
        if parameters:
            self._update(group, work, memo)
            torch.autograd.graph.increment_version(parameters)
            if not all(parameter._residence.on_device for parameter in parameters):
                warnings.warn(
                    "a plain tensor or a NumPy array shares a resident parameter's memory, so each step copies it to "
                    "the host and back; keep a clone instead",
                    stacklevel=1,
                )
        return others

    def _prepared(self, pairs: Sequence[tuple[DeviceTensor, Any]], names: Sequence[str]) -> _Work:
        """A state that is missing starts at zero. That and one that was loaded from a checkpoint move to the device."""
        work, moving = _Work([], [], []), list[tuple[DeviceTensor, torch.Tensor | None]]()
        for parameter, gradient in pairs:
            state = self.state[parameter] if names else {}
            row: list[Any] = [parameter, *map(state.get, names)]
            work.are_new.append(any(x is None for x in row))
            if not are_alike(row):
                for index, name in enumerate(names, 1):
                    residence = Residence(
                        parameter._residence.device, parameter.numel() * parameter.element_size()
                    )
                    state[name] = wrapper(residence, parameter.shape, parameter.stride(), parameter.dtype)
                    moving.append((state[name], row[index]))
                    row[index] = state[name]
            work.rows.append((*row, gradient))
            work.states.append(state)
        for device in {new._residence.device for new, _ in moving}:
            allocate_together(
                [new._residence for new, _ in moving if new._residence.device is device], device
            )
        if zeroed := [(new,) for new, old in moving if old is None]:
            multi_tensor.apply(Formula(formulas.fill), zeroed, [0])
        for new, old in moving:
            if old is not None:
                new.cpu().copy_(old)
        return work


def _apply_by_kind(
    work: _Work, kinds: Sequence[K], memo: _Memo, formula_for: Callable[[K], tuple[Formula, Sequence[float]]]
) -> None:
    """Applies to each row the formula and the numbers of its kind. As a rule all rows are of one."""
    written = len(work.rows[0]) - 1
    if len(distinct := set(kinds)) == 1:
        formula, numbers = formula_for(kinds[0])
        memo.placement = multi_tensor.apply(formula, work.rows, numbers, written, placement=memo.placement)
        return
    for kind in distinct:
        formula, numbers = formula_for(kind)
        multi_tensor.apply(
            formula, [row for row, own in zip(work.rows, kinds, strict=True) if own == kind], numbers, written
        )


def _gradient_of(parameter: Any) -> DeviceTensor | None:
    """Its gradient as the kernels take it, if they take the parameter."""
    gradient = parameter.grad
    if are_alike([parameter, gradient]):
        return gradient  # type: ignore[no-any-return]
    if gradient.is_sparse or not are_alike([parameter]):
        return None
    conformed = torch.empty_like(parameter)
    conformed.cpu().copy_(gradient)
    return conformed  # type: ignore[return-value]


class SGD(_OnDevice, torch.optim.SGD):
    """`torch.optim.SGD`, with its arguments, for resident parameters."""

    def _state_names(self, group: _Group) -> list[str]:
        return ["momentum_buffer"] * bool(group["momentum"])

    def _update(self, group: _Group, work: _Work, memo: _Memo) -> None:
        rate, decay, momentum = (float(group[name]) for name in ("lr", "weight_decay", "momentum"))

        def formula_for(is_first: bool) -> tuple[Formula, Sequence[float]]:
            options = group["maximize"], bool(decay), bool(momentum), is_first, group["nesterov"]
            return Formula(formulas.sgd, options), (rate, decay, momentum, 1 - group["dampening"])

        _apply_by_kind(work, work.are_new, memo, formula_for)


class _Adam(_OnDevice):
    def _state_names(self, group: _Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]

    def _update(self, group: _Group, work: _Work, memo: _Memo) -> None:
        rate, decay, beta1, beta2 = map(float, (group["lr"], group["weight_decay"], *group["betas"]))
        decay_kind = None if not decay else "decoupled" if group["decoupled_weight_decay"] else "added"
        formula = Formula(formulas.adam, (group["maximize"], decay_kind, group["amsgrad"]))

        def formula_for(done: float) -> tuple[Formula, Sequence[float]]:
            return formula, (
                rate / (1 - beta1 ** (done + 1)), 1 - rate * decay if decay_kind == "decoupled" else decay, 1 - beta1,
                beta2, 1 - beta2, math.sqrt(1 - beta2 ** (done + 1)), group["eps"],
            )  # fmt: skip

        steps = memo.steps_of(work.states)
        _apply_by_kind(work, steps.tolist(), memo, formula_for)
        steps += 1


class Adam(_Adam, torch.optim.Adam):
    """`torch.optim.Adam`, with its arguments, for resident parameters."""


class AdamW(_Adam, torch.optim.AdamW):
    """`torch.optim.AdamW`, with its arguments, for resident parameters."""
