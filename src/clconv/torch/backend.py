"""The backend of `torch.compile(module, backend="clconv")`, which an entry point names."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import fx

from ..core.errors import ArgumentError
from ..graph import ProgramCache
from ..graph.options import Options
from ..runtime.device import DeviceSpec
from .compiled_graph import CompiledGraph
from .runner import Runner
from .versions import using_internals

_OPTIONS = "device", "dtype", "precision"
#: Graphs with equal options share their working memory, since Dynamo does not say which belong to one model.
_program_caches: WeakValueDictionary[Options, ProgramCache] = WeakValueDictionary()


def checked_options(device: DeviceSpec = None, dtype: Any = None, precision: str = "highest") -> Options:
    name = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
    return Options.checked(device, name, precision)


def backend(
    gm: fx.GraphModule,
    example_inputs: object,
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> CompiledGraph:
    if mode is not None:
        raise ArgumentError(
            f"the clconv backend has no modes, such as {mode!r}; CLCONV_TUNE=1 tunes its kernels"
        )
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise ArgumentError(f"the clconv backend's options are {', '.join(_OPTIONS)}, not {unknown[0]!r}")
    checked = checked_options(**options or {})
    program_cache = _program_caches.get(checked) or _program_caches.setdefault(
        checked, checked.program_cache()
    )
    with using_internals():
        return CompiledGraph(gm, Runner(checked, program_cache, allows_fallback=True))
