"""Runs one operator on `DeviceTensor`s: in a loss, an optimiser, or a frame that Dynamo has left to Python.

A view needs no work. A common element-wise operator has a kernel ready, and any other is captured as a graph.
Outside an accelerated call the tensors count as PyTorch's CPU tensors, so PyTorch runs what the device cannot.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._mode_utils import no_dispatch

from ..core.errors import UnsupportedError
from ..graph import ProgramCache
from ..runtime.device import Device, memory_of
from ..runtime.fifo_cache import FifoCache
from ..runtime.threads import ThreadPool
from . import function
from .capture import capture
from .device_tensor import DeviceTensor, host_view, is_traced_by, over, span_of, wrapper
from .element_types import TYPES, is_dense_on_cpu, numpy_type
from .errors import NoGraphError
from .foreach import HANDLERS
from .forms import signatures_of
from .partition import Partition, Setting
from .residence import Residence
from .runner import current

aten = torch.ops.aten
_OPERATORS_KEPT = 1024
#: Outside an accelerated call, a device builds so many programs at first, and one more for each `_OPERATORS_PER_BUILD`
#: operators that it sees. The rest run in PyTorch: a loss whose shapes change with each batch would only ever build.
_FIRST_BUILDS, _OPERATORS_PER_BUILD = 128, 1000
#: An operator with more, such as a stack of an epoch's losses, is not worth a program there.
_MOST_OPERANDS = 32
#: These are always worth a program.
_LAYERS = re.compile("convolution|mm$|_norm(_backward)?$|attention|pool")
#: These hand values to Python, or take a shape from them.
_READS_DATA = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
#: These work on a tensor's whole storage, and not just on its elements.
_ON_STORAGE = (
    aten.set_, aten.resize_, aten.resize_as_, aten._pin_memory, aten.is_set_to, aten.as_strided_copy,
    aten.as_strided_scatter,
)  # fmt: skip
_EMPTY = aten.empty_like, aten.new_empty, aten.new_empty_strided
_FILLED = {
    aten.zeros_like: (aten.empty_like, 0), aten.ones_like: (aten.empty_like, 1), aten.new_zeros: (aten.new_empty, 0),
}  # fmt: skip


def handler_for(func: Any) -> Callable[..., Any]:
    handler, name = _handler_for(func), func.overloadpacket.__name__
    return (
        partial(_counting_writes, handler) if name.startswith("_foreach_") and name.endswith("_") else handler
    )


def _counting_writes(
    handler: Callable[..., Any], tensors: list[torch.Tensor], *args: Any, **kwargs: Any
) -> None:
    """Autograd leaves it to the kernel of an operator on lists to count its writes."""
    handler(tensors, *args, **kwargs)
    torch.autograd.graph.increment_version(tensors)


def _handler_for(func: Any) -> Callable[..., Any]:
    packet = func.overloadpacket
    if packet in (aten.detach, aten.alias):
        return _alias
    if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):  # in inference mode
        return func.decompose  # type: ignore[no-any-return]
    if func.namespace != "aten" or packet in _ON_STORAGE:
        return partial(_foreign, func)
    if func.is_view or packet is aten._unsafe_view:
        return partial(_view, func)
    if torch.Tag.inplace_view in func.tags:
        return partial(_view_in_place, func)
    if packet.__name__.startswith(("_fused_", "_foreach_")) and packet not in HANDLERS:
        return partial(on_host, func)
    if packet in _EMPTY:
        return partial(_empty, func)
    if packet in _FILLED:
        return partial(_filled, *_FILLED[packet])
    if packet is aten.is_same_size:
        return lambda x, y: x.shape == y.shape
    if packet is aten.is_pinned:
        return lambda *_, **__: False
    general = partial(_captured, func)
    return partial(HANDLERS[packet], func, general) if packet in HANDLERS else general


def _alias(x: DeviceTensor) -> DeviceTensor:
    with no_dispatch():
        alias = _over_same_memory(x, x)
    alias._form = x._form
    return alias


def _over_same_memory(base: DeviceTensor, geometry: torch.Tensor) -> DeviceTensor:
    view = torch.Tensor._make_subclass(DeviceTensor, geometry)
    view._residence = base._residence
    return view


def _view(func: Any, x: DeviceTensor, *args: Any, **kwargs: Any) -> Any:
    with no_dispatch():
        found = func(x, *args, **kwargs)
        if not isinstance(found, torch.Tensor):
            return [_over_same_memory(x, part) for part in found]
        if found.dtype in TYPES and not found.is_neg():
            return _over_same_memory(x, found)
    return on_host(func, x, *args, **kwargs)


def _view_in_place(func: Any, x: DeviceTensor, *args: Any, **kwargs: Any) -> DeviceTensor:
    with no_dispatch():
        func(x, *args, **kwargs)
    x._form = None
    return x


def _empty(func: Any, x: DeviceTensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    with no_dispatch():
        plain: torch.Tensor = func(x, *args, **kwargs)  # its pages are never touched
    if plain.dtype not in TYPES or not is_dense_on_cpu(plain) or kwargs.get("pin_memory"):
        return plain
    device, nbytes = x._residence.device, span_of(plain)
    return wrapper(
        Residence(device, nbytes, memory_of(device).buffer(nbytes)), plain.shape, plain.stride(), plain.dtype
    )


def _filled(empty: Any, value: int, *args: Any, **kwargs: Any) -> torch.Tensor:
    return _empty(empty.default, *args, **kwargs).fill_(value)


def on_host(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Has PyTorch run the operator on the host's copies."""
    pairs: dict[int, tuple[DeviceTensor, torch.Tensor]] = {}

    def plain(x: DeviceTensor) -> torch.Tensor:
        if id(x) not in pairs:
            pairs[id(x)] = x, host_view(x)
        return pairs[id(x)][1]

    args, kwargs = pytree.tree_map_only(DeviceTensor, plain, (args, kwargs))
    before = [_geometry(view) for _, view in pairs.values()]
    result = func(*args, **kwargs)
    for (x, view), geometry in zip(pairs.values(), before, strict=True):
        if _geometry(view) != geometry:  # by `resize_`, `set_` or `out=`
            x.data = view
    originals = {id(view): x for x, view in pairs.values()}

    def returned(y: torch.Tensor) -> torch.Tensor:
        """In an accelerated call a new result counts as resident, so that the work after it is on the device again."""
        is_new = type(y) is torch.Tensor and id(y) not in given and y.dtype in TYPES and is_dense_on_cpu(y)
        return (
            over(y, current.call.runner.options.device)
            if current.call and is_new
            else originals.get(id(y), y)
        )

    given = set(map(id, pytree.tree_leaves((args, kwargs))))
    return pytree.tree_map_only(torch.Tensor, returned, result)


def _geometry(x: torch.Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.storage_offset(), x.data_ptr()


def _foreign(func: Any, *args: Any, **kwargs: Any) -> Any:
    if current.call and func.namespace != "aten":
        current.call.runner.on_missing({str(func.overloadpacket)})
    return on_host(func, *args, **kwargs)


class _Operators:
    """The programs of single operators on one device."""

    def __init__(self, device: Device) -> None:
        # Nothing says what will read a result, so each is computed as written.
        self.program_cache = ProgramCache(device, is_exact=True)
        #: For an operator and its arguments: its partition with its results' structure, or what it lacks.
        self.known: FifoCache[Any, tuple[Partition, pytree.TreeSpec] | set[str]] = FifoCache(_OPERATORS_KEPT)
        self.credit = _FIRST_BUILDS * _OPERATORS_PER_BUILD


_operators_of = cache(_Operators)


def expect_new_operators(device: Device) -> None:
    """Renews the allowance of builds, for a new model's loss."""
    _operators_of(device).credit = _FIRST_BUILDS * _OPERATORS_PER_BUILD


class _MissingError(UnsupportedError):
    def __init__(self, operators: set[str]) -> None:
        self.operators = operators


def _captured(func: Any, *args: Any, **kwargs: Any) -> Any:
    leaves, structure = pytree.tree_flatten((args, kwargs))
    tensors = list({id(leaf): leaf for leaf in leaves if isinstance(leaf, torch.Tensor)}.values())
    call = current.call
    if _belongs_on_host(func, args, kwargs, tensors):
        return on_host(func, *args, **kwargs)
    device = next(x for x in tensors if isinstance(x, DeviceTensor))._residence.device
    operators, places = _operators_of(device), {id(x): place for place, x in enumerate(tensors)}
    key = (
        func, structure, torch.get_default_dtype(),
        *[(places[id(x)],) if isinstance(x, torch.Tensor) else (type(x), repr(x)) for x in leaves],
        *signatures_of(tensors),
    )  # fmt: skip
    operators.credit = min(operators.credit + 1, _FIRST_BUILDS * _OPERATORS_PER_BUILD)
    if (found := operators.known.get(key)) is None:
        if is_traced_by():  # Dynamo is working out a constant, and holds the lock that tracing needs
            return on_host(func, *args, **kwargs)
        if call is None and not _LAYERS.search(func.name()):
            if operators.credit < _OPERATORS_PER_BUILD or len(tensors) > _MOST_OPERANDS:
                return on_host(func, *args, **kwargs)
            operators.credit -= _OPERATORS_PER_BUILD
        # Inside the dispatcher this thread has keys switched off that tracing needs.
        with ThreadPool(1) as fresh_thread:
            built = fresh_thread.submit(_build, func, leaves, structure, tensors, operators.program_cache)
        found = operators.known.remember(key, built.result())
    if isinstance(found, set) or function.writes_to_shared_memory(found[0], tensors):
        if call and isinstance(found, set) and found:
            call.runner.on_missing(found)
        result = on_host(func, *args, **kwargs)  # which names the fault if the arguments have one
        if call and found == set():
            call.runner.on_missing({f"{func.overloadpacket} with these arguments"})
        return result
    return pytree.tree_unflatten(function.run(found[0], tensors, counts_versions=False), found[1])


def _belongs_on_host(func: Any, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> bool:
    if func is aten.index.Tensor:  # it has the tag only for masks
        if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1]):
            return True
    elif not _READS_DATA.isdisjoint(func.tags):
        return True
    if not all(map(is_dense_on_cpu, tensors)) or torch.device(kwargs.get("device") or "cpu").type != "cpu":
        return True
    # A write to a plain tensor, or a copy from one, is a transfer in any case.
    written = kwargs.get("out", args[0]) if func._schema.is_mutable else None
    ends = written, args[1] if func is aten.copy_.default else None
    if any(isinstance(x, torch.Tensor) and type(x) is not DeviceTensor for x in ends):
        return True
    # A subclass with `__torch_function__` makes the results its own, which only plain tensors allow.
    if any(type(x) not in (DeviceTensor, torch.Tensor, torch.nn.Parameter) for x in tensors):
        return True
    # PyTorch's random numbers are what a seeded initialisation expects, and what a checkpoint's second run repeats.
    return torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func.name()


def _build(
    func: Any, leaves: list[Any], structure: pytree.TreeSpec, tensors: list[torch.Tensor], cache: ProgramCache
) -> tuple[Partition, pytree.TreeSpec] | set[str]:
    """An empty set stands for arguments that cannot be traced. PyTorch then runs the operator, or names the fault."""
    structures = []

    def call(*copies: torch.Tensor) -> list[Any]:
        copy_of = dict(zip(map(id, tensors), copies, strict=True))
        args, kwargs = pytree.tree_unflatten([copy_of.get(id(leaf), leaf) for leaf in leaves], structure)
        results, made = pytree.tree_flatten(func(*args, **kwargs))
        structures.append(made)
        return results

    def refuse(operators: set[str]) -> None:
        raise _MissingError(operators)

    with torch.no_grad():
        try:
            captured = capture(call, tensors)
        except (NoGraphError, RuntimeError, IndexError, ValueError, AssertionError):
            return set()
        try:
            setting = Setting(cache, numpy_type(torch.float32), True, is_continued=False, on_missing=refuse)
            return Partition(captured, tensors, setting), structures[0]
        except _MissingError as fault:
            return fault.operators
        except (NoGraphError, UnsupportedError):
            return {f"{func.overloadpacket} in these types"}
