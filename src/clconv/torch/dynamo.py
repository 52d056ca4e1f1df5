"""Has Dynamo capture and guard the calls of an accelerated module."""

import itertools
import warnings
from collections.abc import Callable
from functools import wraps
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import fx, nn
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_eval_frame
from torch._dynamo import config, eval_frame, exc
from torch._dynamo.convert_frame import convert_frame
from torch._dynamo.hooks import Hooks
from torch._dynamo.types import ConvertFrameReturn
from torch.autograd.graph import Node, get_gradient_edge

from .arguments import MovedArguments
from .compiled_graph import CompiledGraph
from .device_tensor import BACKEND_NAME, to_host, untraced
from .runner import current
from .versions import is_tested, using_internals

#: What differs from `torch.compile`. These hold only while Dynamo compiles a frame for an accelerated module.
_CONFIG = {
    # The environment may switch `torch.compile` off, but an accelerated module has no other way to be fast.
    "disable": False,
    # By default Dynamo saves time by assuming that these never change.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_guards_on_constant_func_defaults": False,
    "use_recursive_dict_tags_for_guards": False,
    # A module's step counter is a changing number like any other.
    "allow_unspec_int_on_nn_module": True,
    "allow_rnn": True,
    "use_numpy_random_stream": True,
    # Splitting the graph gains nothing while gradients are exchanged on the host.
    "optimize_ddp": False,
    # All instances of a class share the code of a frame after a graph break.
    "recompile_limit": 128,
    "accumulated_recompile_limit": 1024,
}
_serial_numbers = itertools.count()


def _backend(gm: fx.GraphModule, example_inputs: object) -> CompiledGraph:
    return CompiledGraph(gm)


_backend.__name__ = BACKEND_NAME


def _top_frame(module: nn.Module, args: Any, kwargs: Any) -> Any:
    return _whole_or_broken(module, args, kwargs)


def _whole_or_broken(module: nn.Module, args: Any, kwargs: Any) -> Any:
    """Dynamo inlines this if the whole call is one graph. Otherwise it runs, and Dynamo compiles the frames below.

    It leaves some of those to Python, such as a loop with a graph break in it. So the arguments go to the device here,
    and the operators of such a frame follow them.
    """
    if torch.compiler.is_dynamo_compiling():
        return module(*args, **kwargs)
    moved, _accumulators = _broken_call(module)
    try:
        return module(*moved.to_device(args), **moved.to_device(kwargs))
    finally:
        moved.restore()


eval_frame.skip_code(_whole_or_broken.__code__)


@untraced
def _broken_call(module: nn.Module) -> tuple[MovedArguments, list[Node]]:
    """Also gives the nodes that accumulate plain parameters' gradients, hooked to keep those plain. Hold on to them."""
    assert current.call
    current.call.is_broken = True
    plain = [
        p
        for p in module.parameters()
        if type(p) is nn.Parameter and p.requires_grad and torch.is_grad_enabled()
    ]
    accumulators = [get_gradient_edge(parameter).node for parameter in plain]
    for node in accumulators:
        metadata: Any = node.metadata
        if BACKEND_NAME not in metadata:
            metadata[BACKEND_NAME] = node.register_prehook(lambda gradients: (to_host(gradients[0]),))
    return MovedArguments(current.call.runner.options.device), accumulators


def _left_to_python(code: CodeType, fault: Exception) -> ConvertFrameReturn:
    cause = str(fault).partition("\n")[0]
    warnings.warn(
        f"Dynamo fails on {code.co_qualname} ({cause}), so its operators run one at a time, which is slow",
        stacklevel=1,
    )
    return ConvertFrameReturn(frame_exec_strategy=_FrameExecStrategy(_FrameAction.SKIP, _FrameAction.DEFAULT))


def _configured(callback: Callable[..., ConvertFrameReturn]) -> Any:
    @wraps(callback, updated=())
    def configured(frame: Any, *args: Any) -> ConvertFrameReturn:
        with using_internals(except_for=exc.TorchRuntimeError), config.patch(_CONFIG):
            try:
                return callback(frame, *args)
            except (exc.InternalTorchDynamoError, exc.UncapturedHigherOrderOpError, AssertionError) as fault:
                if not is_tested():
                    raise
                return _left_to_python(frame.f_code, fault)

    configured._torchdynamo_orig_backend = callback  # type: ignore[attr-defined]
    return configured


def compiled_call() -> Callable[[nn.Module, Any, Any], Any]:
    """Calls a module with its arguments and keywords, under Dynamo. It has a cache of its own there."""
    # Dynamo keeps its graphs with a code object, and what it knows of changing sizes under the code's name.
    code = _top_frame.__code__.replace(co_name=f"accelerated_{next(_serial_numbers)}")
    top_frame = FunctionType(code, globals())
    with using_internals():
        hooks = Hooks()
        context: Any = eval_frame._optimize_catch_errors(
            convert_frame(eval_frame.get_compiler_fn(_backend), hooks), hooks
        )
        context(top_frame)  # Dynamo then compiles it even if no argument is a tensor
        callback = _configured(context.callback)

    # `torch.compile`'s own wrapper would refuse a call while any other thread is tracing.
    def call(module: nn.Module, args: Any, kwargs: Any) -> Any:
        earlier = set_eval_frame(callback)
        try:
            return top_frame(module, args, kwargs)
        finally:
            set_eval_frame(earlier)

    return call
