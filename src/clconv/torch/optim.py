"""SGD, Adam and AdamW for resident parameters. A parameter group takes one launch, and its state stays on the device.

They are subclasses of PyTorch's, with the same arguments and the same `state_dict`. PyTorch's own code updates any
parameter that is not resident.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..core.errors import ArgumentError
from ..ops.multi_tensor import formulas
from ..ops.multi_tensor.formulas import Formula
from . import multi_tensor
from .device_tensor import DeviceTensor, untraced, wrapper
from .multi_tensor import are_alike
from .residence import Residence, allocate_together

__all__ = ["SGD", "Adam", "AdamW"]

_Group = dict[str, Any]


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
        with torch.no_grad():
            for group in groups:
                if group["differentiable"]:
                    raise ArgumentError(
                        "clconv's optimisers cannot be differentiable; use those of torch.optim"
                    )
                resident, others = [], []
                for parameter in group["params"]:
                    if (gradient := _gradient_of(parameter)) is not None:
                        resident.append((parameter, gradient))
                    elif parameter.grad is not None:
                        others.append(parameter)
                if resident:
                    self._update(group, resident)
                    self._after_update([parameter for parameter, _ in resident])
                if others:
                    on_host.append(group | {"params": others})
            if on_host:
                try:
                    self.param_groups = on_host
                    inspect.unwrap(super().step.__func__)(self)  # type: ignore[attr-defined]
                finally:
                    self.param_groups = groups
        return loss

    def state_dict(self) -> dict[str, Any]:
        """PyTorch's own format, with a plain copy of each resident tensor."""
        return pytree.tree_map_only(DeviceTensor, lambda x: x.cpu().clone(), super().state_dict())  # type: ignore[no-any-return]

    def _update(self, group: _Group, pairs: list[tuple[DeviceTensor, DeviceTensor]]) -> None:
        raise NotImplementedError

    def _after_update(self, parameters: list[DeviceTensor]) -> None:
        torch.autograd.graph.increment_version(parameters)
        if not all(parameter._residence.on_device for parameter in parameters):
            warnings.warn(
                "a plain tensor or a NumPy array shares a resident parameter's memory, so each step copies it to the "
                "host and back; keep a clone instead",
                stacklevel=1,
            )

    def _rows(
        self, pairs: Sequence[tuple[DeviceTensor, DeviceTensor]], names: Sequence[str]
    ) -> list[list[Any]]:
        """For each parameter: itself, its states of these names, and its gradient.

        A state that is missing starts at zero. That and one that was loaded from a checkpoint move to the device.
        """
        rows, moving = [], list[tuple[DeviceTensor, torch.Tensor | None]]()
        for parameter, gradient in pairs:
            state = self.state[parameter] if names else {}
            row = [parameter, *map(state.get, names)]
            if not are_alike(row):
                for index, name in enumerate(names, 1):
                    residence = Residence(
                        parameter._residence.device, parameter.numel() * parameter.element_size()
                    )
                    state[name] = wrapper(residence, parameter.shape, parameter.stride(), parameter.dtype)
                    moving.append((state[name], row[index]))
                    row[index] = state[name]
            rows.append([*row, gradient])
        for device in {new._residence.device for new, _ in moving}:
            allocate_together(
                [new._residence for new, _ in moving if new._residence.device is device], device
            )
        if zeroed := [(new,) for new, old in moving if old is None]:
            multi_tensor.apply(Formula(formulas.fill), zeroed, [0])
        for new, old in moving:
            if old is not None:
                new.cpu().copy_(old)
        return rows


def _gradient_of(parameter: Any) -> DeviceTensor | None:
    """Its gradient as the kernels take it, if it has one and they take the parameter."""
    gradient = parameter.grad
    if gradient is None or are_alike([parameter, gradient]):
        return gradient  # type: ignore[no-any-return]
    if gradient.is_sparse or not are_alike([parameter]):
        return None
    conformed = torch.empty_like(parameter)
    conformed.cpu().copy_(gradient)
    return conformed  # type: ignore[return-value]


class SGD(_OnDevice, torch.optim.SGD):
    """`torch.optim.SGD`, with its arguments, for resident parameters."""

    def _update(self, group: _Group, pairs: list[tuple[DeviceTensor, DeviceTensor]]) -> None:
        rate, decay, momentum = (float(group[name]) for name in ("lr", "weight_decay", "momentum"))
        are_first = [bool(momentum) and self.state[p].get("momentum_buffer") is None for p, _ in pairs]
        rows = self._rows(pairs, ["momentum_buffer"] * bool(momentum))
        for is_first in set(are_first):
            options = group["maximize"], bool(decay), bool(momentum), is_first, group["nesterov"]
            multi_tensor.apply(
                Formula(formulas.sgd, options),
                [row for row, first in zip(rows, are_first, strict=True) if first == is_first],
                [rate, decay, momentum, 1 - group["dampening"]],
                written=1 + bool(momentum),
            )


class _Adam(_OnDevice):
    def _update(self, group: _Group, pairs: list[tuple[DeviceTensor, DeviceTensor]]) -> None:
        rate, decay, beta1, beta2 = map(float, (group["lr"], group["weight_decay"], *group["betas"]))
        steps = []
        for parameter, _ in pairs:
            if "step" not in (state := self.state[parameter]):
                state["step"] = torch.zeros(
                    (), dtype=torch.promote_types(torch.get_default_dtype(), torch.float32)
                )
            steps.append(state["step"])
        names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        rows, by_step = self._rows(pairs, names), dict[float, list[Any]]()
        for row, step in zip(rows, steps, strict=True):
            by_step.setdefault(step.item() + 1, []).append(row)
        decay_kind = None if not decay else "decoupled" if group["decoupled_weight_decay"] else "added"
        formula = Formula(formulas.adam, (group["maximize"], decay_kind, group["amsgrad"]))
        for count, same_step in by_step.items():
            numbers = (
                rate / (1 - beta1**count), 1 - rate * decay if decay_kind == "decoupled" else decay, 1 - beta1, beta2,
                1 - beta2, math.sqrt(1 - beta2**count), group["eps"],
            )  # fmt: skip
            multi_tensor.apply(formula, same_step, numbers, written=1 + len(names))
        torch._foreach_add_(steps, torch.ones(()), alpha=1)


class Adam(_Adam, torch.optim.Adam):
    """`torch.optim.Adam`, with its arguments, for resident parameters."""


class AdamW(_Adam, torch.optim.AdamW):
    """`torch.optim.AdamW`, with its arguments, for resident parameters."""
