"""Runs SciPy's own filters on clconv, wherever the result is the same and comes sooner.

It replaces the C routines behind SciPy's functions, and not those functions. So it reaches them however they were
imported or stored, and their arguments, warnings and errors stay SciPy's.
"""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from types import TracebackType
from typing import Any, Self

import numpy as np

from ..core.errors import ArgumentError, DeviceError, Error, UnsupportedError
from ..core.layout import Layout
from ..core.problem import Problem
from ..filtering.apply import apply
from ..planning.planner import choose, plan_for
from ..runtime.device import (
    Device,
    DeviceSpec,
    capabilities_of,
    check_process,
    compiler_of,
    shares_host_memory,
)
from ..runtime.device import device as find_device
from ..runtime.fifo_cache import FifoCache
from ..runtime.threads import ThreadPool
from .routines import ROUTINES, SUMS_OF_PRODUCTS, LeftToSciPyError, Work, require

#: How long SciPy must take over a call for it to be worth a launch, a plan that may never be used again, loading its
#: kernels from disk, or compiling them.
_WORTH_LAUNCHING, _WORTH_PLANNING, _WORTH_LOADING, _WORTH_COMPILING = 1e-3, 5e-3, 0.03, 3.0
#: A rank filter's kernel depends on the array's size, so it is tried at that size, up to this.
_MOST_TRIED_ELEMENTS = 2**23
#: Bytes a second between the host's ordinary memory and a GPU, at the low end.
_BUS_RATE = 8e9
#: Elements a second that NumPy copies into or out of C order, as in a transposition.
_REORDER_RATE = 2e8

#: The patches in force. The latest serves the calls.
_active: "list[Patch]" = []
_originals: dict[str, Callable[..., Any]] = {}
_changing = threading.Lock()
#: The building and checking of each set of kernels.
_preparations: FifoCache[Hashable, Future[bool]] = FifoCache(256)
#: The calls that have been seen, by filter, shape and types, and whether their kernels are ready.
_ready: FifoCache[Hashable, bool] = FifoCache(1024)
_background = ThreadPool(1)


class Patch:
    """What `patch` returns. `undo()`, or the end of a `with` block, withdraws it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        #: How many passes ran on "clconv", and how many stayed with SciPy for each reason.
        self.counts: Counter[str] = Counter()

    def undo(self) -> None:
        with _changing:
            if self in _active:
                _active.remove(self)
            while _originals and not _active:
                setattr(_routines(), *_originals.popitem())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.undo()


def patch(device: DeviceSpec = None) -> Patch:
    """Makes `scipy.ndimage`, and so scikit-image, run on clconv wherever the result is the same and comes sooner.

    Use it in a `with` statement, or call it once and keep its result for `undo()`. It holds for all threads, and for
    SciPy's functions however and whenever they were imported. Every other call stays with SciPy, as does one whose
    kernels are still being compiled. The result's `counts` says how many passes went where, and why.
    """
    routines, new = _routines(), Patch(find_device(device))
    with _changing:
        if not _active:
            names = ROUTINES.keys() - (SUMS_OF_PRODUCTS if _fuses_products() else set())
            for name in filter(partial(hasattr, routines), names):
                _originals[name] = original = getattr(routines, name)
                setattr(routines, name, partial(_dispatch, name, original))
        _active.append(new)
    return new


def _routines() -> Any:
    return import_module("scipy.ndimage._nd_image")


def _fuses_products() -> bool:
    """Whether this build of SciPy fuses multiply-adds, as compilers for ARM may. It warns if so."""
    x, y = np.array([1 + 2.0**-30, 1.0]), np.zeros(2)
    # The square of x[0] ends in 2**-60, which survives the subtraction only if the product is not rounded first.
    import_module("scipy.ndimage").correlate1d(x, [x[0], -(1 + 2.0**-29)], output=y)
    if y[1]:
        warnings.warn(
            "this build of SciPy fuses multiply-adds, so clconv leaves its convolutions to it", stacklevel=3
        )
    return bool(y[1])


def _dispatch(name: str, original: Callable[..., Any], *arguments: Any) -> Any:
    for current in _active[-1:]:
        try:
            result = _on_clconv(name, original, arguments, current._device)
        except LeftToSciPyError as reason:
            current.counts[str(reason)] += 1
        else:
            current.counts["clconv"] += 1
            return result
    return original(*arguments)


def _on_clconv(name: str, original: Callable[..., Any], arguments: Sequence[Any], device: Device) -> Any:
    """Does the routine's work, or raises `LeftToSciPyError` with the input as it was.

    That holds in place too, since tiles are then held back until all are done.
    """
    routine = ROUTINES[name]
    try:
        require((seconds := routine.seconds(arguments)) >= _WORTH_LAUNCHING, "small")
        check_process(device)
        work = routine.translate(*arguments)
    except DeviceError:
        raise LeftToSciPyError("forked") from None
    except UnsupportedError:
        raise LeftToSciPyError("unsupported") from None
    except (TypeError, ValueError, OverflowError):  # SciPy will say what is wrong
        raise LeftToSciPyError("arguments") from None
    x, y = work.input, work.output
    copying = sum(one.size / _REORDER_RATE for one in (x, y) if not one.flags.c_contiguous)
    copying += 0 if shares_host_memory(device) else (x.nbytes + y.nbytes) / _BUS_RATE
    require(copying <= seconds, "transfers")
    require(y.flags.writeable, "arguments")
    try:
        if not (is_ready := _ready.get(key := (device, work.what, x.shape, x.dtype, y.dtype))):
            _ready.remember(key, False)
            require(is_ready is not None or seconds >= _WORTH_PLANNING, "small")
            _require_kernels(work, partial(_try_out, name, original, work, device), seconds, device)
            _ready.remember(key, True)
        _run(work, device)
    except (UnsupportedError, ArgumentError, MemoryError):
        raise LeftToSciPyError("unsupported") from None
    return work.returns()


def _run(work: Work, device: Device) -> None:
    """Kernels get plain arrays in C order, so that no other layout needs kernels of its own."""
    x, y = np.require(work.input, work.input.dtype.newbyteorder("="), ["C", "A", "E"]), work.output
    if y.flags.carray and y.dtype.isnative:
        apply(work.what, x, y.dtype, np.asarray(y), device, None)
    else:
        y[...] = apply(work.what, x, y.dtype.newbyteorder("="), None, device, None)


def _require_kernels(work: Work, try_out: Callable[[], None], seconds: float, device: Device) -> None:
    """Returns once the work's kernels are ready, if that is worth the wait. Otherwise a thread gets them ready."""
    given, result = (
        Layout.dense(one.shape, one.dtype.newbyteorder("=")) for one in (work.input, work.output)
    )
    problems, compiler = work.what.problems(given, result, device), compiler_of(device)
    recipes = [choose(problem, device)[0].recipe(problem, capabilities_of(device)) for problem in problems]
    sources = frozenset(text for recipe in recipes for text in recipe.sources)
    key = device, sources, getattr(work.what, "form", None)  # each form of a sum is compared with SciPy's
    prepare = partial(_prepare, problems, try_out, device)
    if (preparation := _preparations.get(key)) is None:
        # A driver may load nothing while it compiles.
        is_idle = all(other.done() for other in list(_preparations.values()))
        worth = _WORTH_LOADING if is_idle and all(map(compiler.has_binary, sources)) else _WORTH_COMPILING
        if all(map(compiler.has_loaded, sources)) or seconds >= worth:
            preparation = Future()
            preparation.set_result(prepare())
        else:
            preparation = _background.submit(
                _unless_exiting, prepare, key, threading.main_thread().is_alive()
            )
        _preparations.remember(key, preparation)
    require(preparation.done() or seconds >= _WORTH_COMPILING, "compiling")
    require(preparation.result(), "failed")


def _unless_exiting(prepare: Callable[[], bool], key: Hashable, was_main_alive: bool) -> bool:
    """Python's exit waits for the kernel that is being compiled, but need not wait for those queued behind it.

    A thread that outlives the main script asks for them again.
    """
    if was_main_alive and not threading.main_thread().is_alive():
        _preparations.forget(lambda other: other == key)
        return False
    return prepare()


def _prepare(problems: Sequence[Problem], try_out: Callable[[], None], device: Device) -> bool:
    """Builds and checks the kernels, and says whether they are sound."""
    try:
        for problem in problems:
            plan_for(problem, device)
        try_out()
    except Error as error:
        warnings.warn(f"clconv leaves a kind of filter to SciPy: {error}", stacklevel=1)
        return False
    return True


def _try_out(name: str, original: Callable[..., Any], work: Work, device: Device) -> None:
    """Launches the kernels on other arrays, and raises if a sum is not SciPy's.

    SciPy may change its order of summation, and a driver may fuse multiply-adds. Any other kernel is launched because
    PoCL does half of its compiling then.
    """
    if work.sample:
        arguments = work.sample()
        ours, theirs = ROUTINES[name].translate(*work.sample()), ROUTINES[name].translate(*arguments)
        original(*arguments)
        _run(ours, device)
        if not np.array_equal(ours.output, theirs.output, equal_nan=True):
            raise DeviceError(f"{name} rounds differently in this build of SciPy than on {device.name}")
    elif work.input.size <= _MOST_TRIED_ELEMENTS:
        _run(Work(work.what, np.zeros_like(work.input), np.empty_like(work.output)), device)
