"""The forward pass of an accelerated module: all that happens around Dynamo's call."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch._dynamo.exc import TorchRuntimeError
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils import _pytree as pytree

from ..graph.options import Options
from ..runtime.device import check_process
from .arguments import tensors_mapped
from .device_tensor import DeviceTensor, to_host
from .dynamo import compiled_call
from .eager import expect_new_operators
from .element_types import check_place, storage_id
from .exporting import is_being_exported
from .residency import gather_parameters, make_resident
from .runner import ModuleCall, Runner, current, within


class Forward:
    """Runs a module on a device."""

    def __init__(
        self, module: nn.Module, options: Options, *, is_resident: bool, allows_fallback: bool
    ) -> None:
        self.module, self.is_resident = module, is_resident
        self.runner = Runner(options, options.program_cache(), allows_fallback=allows_fallback)
        self.calls = 0
        #: For a `Sequential`: the accelerated slices that have been asked for, by their children.
        self.slices: dict[tuple[nn.Module, ...], nn.Module] = {}
        self._compiled = compiled_call()
        if is_resident:
            make_resident(module.modules(), options.device)
            gather_parameters(module.parameters(), options.device)  # those of a copy are resident, but apart
            expect_new_operators(options.device)

    @property
    def settings(self) -> tuple[Options, bool, bool]:
        """The options, whether it is resident, and whether it allows a fallback."""
        return self.runner.options, self.is_resident, self.runner.allows_fallback

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_being_exported(self.module):
            return self.module(*args, **kwargs)
        check_process(self.runner.options.device)
        inputs = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        for tensor in inputs:
            check_place("an input", tensor)
        if subclassed := list(filter(has_torch_function_unary, inputs)):
            # To a subclass, such as MONAI's, the module is one function. It then gives the results their metadata.
            return handle_torch_function(self._on_subclasses, subclassed, *args, **kwargs)
        return self._run(args, kwargs, inputs, self.is_resident)

    def _on_subclasses(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tensors_mapped(_without_subclass, (args, kwargs))
        inputs = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        return self._run(args, kwargs, inputs, keeps_results=False)

    def _run(self, args: Any, kwargs: Any, inputs: list[torch.Tensor], keeps_results: bool) -> Any:
        self.calls += 1
        modules = _modules_of(self.module)
        if self.is_resident:  # a parameter may have been replaced
            make_resident(modules, self.runner.options.device)
        # Inside another accelerated module, the results go on to more work on the device.
        keeps_results |= current.call is not None
        try:
            with within(ModuleCall(self.runner, keeps_results)), _cumulative_averages_in_tensors(modules):
                result = self._compiled(self.module, args, kwargs)
        except TorchRuntimeError as fault:
            for name, tensor in self.module.state_dict().items():
                if isinstance(tensor, torch.Tensor):
                    check_place(name, tensor)
            raise _operators_own(fault) from None
        return result if keeps_results else tensors_mapped(partial(_delivered, inputs), result)


def _operators_own(fault: TorchRuntimeError) -> BaseException:
    """The exception that an operator raised while Dynamo traced it, which has the type that eager PyTorch raises."""
    wrapper: BaseException = fault
    while wrapper.__cause__ is None and wrapper.__context__ is not None:
        wrapper = wrapper.__context__
    own = wrapper.__cause__ or fault
    own.add_note(
        "".join(["In the module:\n", *traceback.format_list(getattr(fault, "real_stack", None) or [])])
    )
    return own


def _modules_of(root: nn.Module) -> list[nn.Module]:
    """As `root.modules()`, in a fifth of the time. A shared module may come twice."""
    found = [root]
    for module in found:
        found += [child for child in module._modules.values() if child is not None]
    return found


def _without_subclass(x: torch.Tensor) -> torch.Tensor:
    return x if type(x) in (torch.Tensor, nn.Parameter, DeviceTensor) else x.as_subclass(torch.Tensor)


def _delivered(inputs: list[torch.Tensor], result: torch.Tensor) -> torch.Tensor:
    """A plain tensor in C order, which shares no memory with an input."""
    result = to_host(result)
    if result.layout != torch.strided:
        return result
    if storage_id(result) in map(storage_id, inputs):
        return result.clone(memory_format=torch.contiguous_format)
    return result.contiguous()


@contextmanager
def _cumulative_averages_in_tensors(modules: list[nn.Module]) -> Iterator[None]:
    """Batch norm with `momentum=None` reads its counter as a Python number, which would break the graph."""
    norms = {
        module
        for module in modules
        if isinstance(module, _BatchNorm) and module.momentum is None and module.training
        and module.track_running_stats and type(module).forward is _BatchNorm.forward and "forward" not in vars(module)
    }  # fmt: skip
    for norm in norms:
        vars(norm)["forward"] = MethodType(_averaging_forward, norm)
    try:
        yield
    finally:
        for norm in norms:
            vars(norm).pop("forward", None)


def _averaging_forward(norm: Any, x: torch.Tensor) -> torch.Tensor:
    norm._check_input_dim(x)
    norm.num_batches_tracked.add_(1)
    averages = norm.running_mean, norm.running_var
    latest = [average.clone() for average in averages]
    result = nn.functional.batch_norm(x, latest[0], latest[1], norm.weight, norm.bias, True, 1.0, norm.eps)
    for average, value in zip(averages, latest, strict=True):
        average.add_((value - average) / norm.num_batches_tracked)
    return result
