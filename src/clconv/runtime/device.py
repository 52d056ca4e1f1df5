"""Devices: listing them, choosing one, and the context that each opens on first use."""

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ..core.capabilities import Capabilities
from ..core.errors import ArgumentError, ArgumentTypeError, DeviceError
from ..core.features import with_dependents
from ..core.recipe import Launch
from . import drivers, quirks, rusticl
from .architectures import as_planned
from .compiler import CompiledProgram, Compiler
from .drivers import cl
from .fifo_cache import FifoCache
from .loop_check import check_loops, is_worth_checking
from .memory import Memory
from .pinned_transfer import PinnedTransfers
from .ranking import strength
from .team.job import Job, suits_team
from .team.memory import AddressedMemory, DirectTransfers
from .team.team import Team, start_team
from .transfer import Transfers

_PLANS_KEPT = 1024
_LAUNCHES_AHEAD = 2048
_FORKED = (
    "this process was forked after clconv had used a driver, and drivers hang after a fork; "
    "start it with multiprocessing's 'spawn' or 'forkserver' method"
)
_has_inherited_drivers = False
_opening = threading.RLock()
_opened: "list[Device]" = []


class Caches:
    """What the layers above remember for one device."""

    def __init__(self) -> None:
        self.plans: FifoCache[Any, Any] = FifoCache(_PLANS_KEPT)
        #: For `planning.reuse`: the choice made for each problem, and hashes of the layers and sources in use.
        self.choices: FifoCache[Any, Any] = FifoCache(4 * _PLANS_KEPT)
        self.chosen_kernels: FifoCache[int, bool] = FifoCache(3 * _PLANS_KEPT)
        #: For `filtering.strips`.
        self.strips: FifoCache[Any, Any] = FifoCache(_PLANS_KEPT // 8)
        #: For `planning.unit_timing`.
        self.has_timed_unit = False


class Backend:
    """An opened device: its context, compiler, memory and caches. All work goes through one in-order queue."""

    def __init__(self, handle: Any, queue: Any = None) -> None:
        with drivers.keeping_signal_handlers():
            # Intel's queue does not keep its context alive.
            self.context = queue.context if queue else cl.Context([handle])
            self.queue = queue or cl.CommandQueue(self.context)
            self.compiler = Compiler(self.queue)
            if is_worth_checking(handle):
                check_loops(self.queue, self.compiler)
            self.capabilities = quirks.capabilities(handle, self.queue, self.compiler)
        self.memory = Memory(self.queue)
        self.shares_host_memory = quirks.kind_of(handle) == "cpu"
        #: Whether a map must finish before it is unmapped. Mesa 22 refuses to unmap one that is still queued.
        self.needs_blocking_maps = not drivers.is_tested_cpu_driver(handle)
        self.caches = Caches()
        self.forked = False
        self._unpaced = 0
        self._marker: Any = None
        self._transfers: Transfers | None = None
        self.team: Team | None = None
        # A user's own queue may hold work that waits for the host, and a team would wait for that work.
        if queue is None:
            with drivers.keeping_signal_handlers():
                self.use_team(start_team(self.queue, self.compiler, self.capabilities.compute_units))

    def use_team(self, team: Team | None) -> None:
        """Has a team of this context run the kernels. Nothing may have been allocated yet."""
        if team is not None:
            self.team, self.memory = team, AddressedMemory(self.queue, team)

    def job(self, launches: Sequence[tuple[Launch, CompiledProgram, Any]]) -> Job | None:
        """The launches, each with its program and its kernel, as a job for the team, if one can run them."""
        if self.team is None or not all(suits_team(*launch) for launch in launches):
            return None
        assert isinstance(self.memory, AddressedMemory)
        return Job(launches, self.team, self.queue, self.memory)

    @property
    def transfers(self) -> Transfers:
        """The copier between host and device. It is made only once, as pinned memory must outlive its copies."""
        if self._transfers is None:
            with _opening:
                if self._transfers is None:
                    self._transfers = self._new_transfers()
        return self._transfers

    def _new_transfers(self) -> Transfers:
        if not self.shares_host_memory:
            return PinnedTransfers(self.queue)
        if isinstance(self.memory, AddressedMemory):
            return DirectTransfers(self.queue, self.memory)
        return Transfers(self.queue)

    def check_process(self) -> None:
        if self.forked:
            raise DeviceError(_FORKED)

    def pace(self, launches: int) -> None:
        """Keeps the host within a few thousand launches of the device: a CPU's driver would queue without end."""
        self._unpaced += launches
        if self._unpaced >= _LAUNCHES_AHEAD:
            self._unpaced, earlier, self._marker = 0, self._marker, cl.enqueue_marker(self.queue)
            if earlier is not None:
                earlier.wait()


class _FlushingBackend(Backend):
    """For a driver that may hold enqueued work back: each call's launches start at once, beside the host's work."""

    def pace(self, launches: int) -> None:
        with drivers.DriverErrors(self.queue.device.name.strip(), "cannot start its work"):
            self.queue.flush()
        super().pace(launches)


class Device:
    """A GPU or a CPU under one OpenCL driver. Get one from `clconv.device` or `clconv.devices`."""

    def __init__(self, handle: Any, queue: Any = None) -> None:
        self._handle, self._given_queue = handle, queue
        self._state: Backend | None = None
        #: The name that the driver gives it.
        self.name: str = handle.name.strip()
        #: "gpu" or "cpu".
        self.kind: str = quirks.kind_of(handle)
        #: The driver's name and version.
        self.driver: str = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
        #: Its memory, in bytes.
        self.memory: int = handle.global_mem_size

    def synchronize(self) -> None:
        """Waits until the device has done all the work given to it."""
        with drivers.DriverErrors(self.name, "cannot finish its work"):
            self._backend.queue.finish()

    def __repr__(self) -> str:
        return f"<clconv.Device {self.name!r}, {self.kind}, {self.driver}>"

    def __reduce__(self) -> tuple[Any, ...]:
        handles = [other._handle for other in devices()]
        return device, (handles.index(self._handle),)

    @property
    def _backend(self) -> Backend:
        if self._state is None:
            with _opening:
                if self._state is None:
                    self._open()
        assert self._state is not None
        if self._state.forked:
            self._state.check_process()
        return self._state

    def _open(self) -> None:
        if _has_inherited_drivers:
            raise DeviceError(_FORKED)
        try:
            kind = _FlushingBackend if drivers.needs_flush(self._handle) else Backend
            self._state = kind(self._handle, self._given_queue)
        except cl.Error as error:
            raise DeviceError(f"{self.name} ({self.driver}) cannot be opened: {error}") from None
        _opened.append(self)


DeviceSpec: TypeAlias = Device | str | int | None


@cache
def _listed() -> tuple[Device, ...]:
    return tuple(map(Device, sorted(drivers.handles(), key=strength, reverse=True)))


def devices() -> list[Device]:
    """Every OpenCL device, strongest first. `clconv.device(index)` counts in this list."""
    with _opening:
        return list(_listed())


def device(spec: DeviceSpec = None) -> Device:
    """The device that `spec` names: "gpu", "cpu", an index, or part of a device's or driver's name.

    Without a spec it is the one that `CLCONV_DEVICE` names, else the strongest GPU, else the CPU.
    """
    if isinstance(spec, Device):
        return spec
    if spec is None:
        spec = os.environ.get("CLCONV_DEVICE", "")
    if isinstance(spec, bool) or not isinstance(spec, str | int | np.integer):
        raise ArgumentTypeError(f"device must be a clconv.Device, a name or an index, not {spec!r}")
    return _first_usable(str(spec).strip())


@cache
def _first_usable(spec: str) -> Device:
    if _has_inherited_drivers:
        raise DeviceError(_FORKED)
    failures = []
    for candidate in _matching(spec):
        try:
            candidate.synchronize()
        except DeviceError as error:
            failures.append(str(error))
            continue
        for failure in failures:
            warnings.warn(f"clconv passes over a device: {failure}", stacklevel=1)
        if not spec and (hidden := rusticl.advice(drivers.handles())):
            warnings.warn(f"clconv runs on the CPU: {hidden}", stacklevel=1)
        return candidate
    raise DeviceError(f"no usable device ({'; '.join(failures)}): {way_to_a_device()}")


def way_to_a_device() -> str:
    """What to set or install on this system to get a device."""
    return rusticl.advice(drivers.handles()) or drivers.installation_advice()


def _matching(spec: str) -> list[Device]:
    listed = devices()
    if not listed:
        raise DeviceError(f"no OpenCL device was found: {way_to_a_device()}")
    wanted = spec.lower()
    if wanted in ("gpu", "cpu"):
        found = [d for d in listed if d.kind == wanted]
    elif wanted.isdecimal() and len(wanted) < 3 and int(wanted) < len(listed):
        found = [listed[int(wanted)]]
    elif wanted.lstrip("-").isdecimal() and len(wanted) < 3:  # longer numbers are parts of names, as in 4090
        found = []
    else:
        wanted = {"pocl": "portable computing language"}.get(wanted, wanted)
        found = [d for d in listed if wanted in f"{d.name} {d.driver}".lower()]
    if not found:
        choices = "; ".join(f"{index}: {d.name} ({d.kind}, {d.driver})" for index, d in enumerate(listed))
        advice = f". To add one: {way_to_a_device()}" if wanted in ("gpu", "cpu") else ""
        raise ArgumentError(f"device {spec!r} matches none of: {choices}{advice}")
    return found


def device_of_queue(queue: Any) -> Device:
    """The device whose work goes through a user's own pyopencl queue."""
    with _opening:
        for known in _opened:
            if known._backend.queue == queue:
                return known
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ArgumentError(
                "the pyopencl array's queue runs out of order; give it one that runs in order"
            )
        adopted = Device(queue.device, queue)
        adopted._open()
        return adopted


def restricted(original: Device, *, hide: tuple[str, ...] = (), **limits: Any) -> Device:
    """The same hardware with fewer features or other limits, for tests and benchmarks."""
    # A context of its own would never be freed, and NVIDIA's driver runs out of them.
    variant = Device(original._handle, cl.CommandQueue(original._backend.context))
    backend = variant._backend
    backend.use_team(original._backend.team)
    features = backend.capabilities.features - with_dependents(set(hide))
    if "large_local" not in features:
        limits.setdefault("local_bytes", original._handle.local_mem_size)
    limits.setdefault("architecture", as_planned(backend.capabilities.architecture, features))
    backend.capabilities = replace(backend.capabilities, features=features, **limits)
    return variant


def capabilities_of(chosen: Device) -> Capabilities:
    return chosen._backend.capabilities


def check_driver(chosen: Device) -> None:
    """Raises unless the driver builds and runs a small kernel, which opening a device does not always try."""
    check_loops(chosen._backend.queue, chosen._backend.compiler)


def mark_unit_fast(chosen: Device) -> None:
    chosen._backend.capabilities = replace(chosen._backend.capabilities, has_fast_unit=True)


def memory_of(chosen: Device) -> Memory:
    return chosen._backend.memory


def compiler_of(chosen: Device) -> Compiler:
    return chosen._backend.compiler


def new_compiler(chosen: Device) -> Compiler:
    """A compiler that has no program in memory yet."""
    return Compiler(chosen._backend.queue)


def caches_of(chosen: Device) -> Caches:
    return chosen._backend.caches


def shares_host_memory(chosen: Device) -> bool:
    return chosen._backend.shares_host_memory


def pinned_transfers(chosen: Device) -> PinnedTransfers | None:
    """The copier of a device that has memory of its own."""
    if chosen._backend.shares_host_memory:
        return None
    transfers = chosen._backend.transfers
    return transfers if isinstance(transfers, PinnedTransfers) else None


def works_in_host_arrays(chosen: Device) -> bool:
    """Whether kernels are known to read and write a borrowed array itself, with no need to map its buffer."""
    return shares_host_memory(chosen) and drivers.is_tested_cpu_driver(chosen._handle)


def check_process(chosen: Device) -> None:
    """Raises in a process that was forked after the device was opened."""
    chosen._backend.check_process()


def _after_fork() -> None:
    """Marks every device as unusable in a forked child, which lacks the driver's threads.

    Listing the devices is enough to start those threads.
    """
    global _opening, _has_inherited_drivers
    _opening = threading.RLock()
    _has_inherited_drivers = bool(_opened or drivers.handles.cache_info().currsize)
    for opened in _opened:
        assert opened._state is not None
        opened._state.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
