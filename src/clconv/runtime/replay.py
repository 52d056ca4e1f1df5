"""Launches whose arguments are all bound beforehand, so that running them costs the host one call for each."""

import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..core.recipe import Launch, Operand, Packed, Scratch, Table
from .device import Device
from .enqueue import launch_failure, launcher

_as_long = struct.Struct("=q").pack


class Binding(NamedTuple):
    """Where an argument's memory comes from: a socket, and an offset in elements."""

    socket: Hashable
    offset: int = 0


#: A launch, and what gives the binding of each of its arrays other than tables.
Bound = tuple[Launch, Callable[[Operand | Scratch | Packed], Binding]]


class Replay:
    """The caller plugs a buffer into each socket before a run, keeps it alive, and keeps other threads out."""

    def __init__(self, launches: Sequence[Bound], device: Device) -> None:
        self._backend = backend = device._backend
        programs = backend.compiler.programs(launch.source for launch, _ in launches)
        self._kernels = [programs[launch.source].kernel(launch.kernel) for launch, _ in launches]
        self._programs = programs
        self._calls: list[Callable[[], int]] = []
        self._tables: list[Any] = []
        #: For each socket: a kernel, the place of the parameter, and the offset that follows it, if one does.
        self._sockets: dict[Hashable, list[tuple[Any, int, int | None]]] = defaultdict(list)
        self._offsets: dict[Hashable, int | None] = {}
        for kernel, (launch, binding_of) in zip(self._kernels, launches, strict=True):
            index = 0
            for argument in launch.arguments:
                if isinstance(argument, Table):
                    # NVIDIA's driver spends host time on each buffer of each launch, and none on a null.
                    self._tables.append(backend.memory.table(argument.data) if argument.data else None)
                    kernel.set_arg(index, self._tables[-1])
                elif isinstance(argument, Operand | Scratch | Packed):
                    socket, offset = binding_of(argument)
                    has_offset = isinstance(argument, Operand) or (
                        isinstance(argument, Scratch) and argument.like_operand
                    )
                    offset += argument.shift if isinstance(argument, Operand) else 0
                    self._sockets[socket].append((kernel, index, offset if has_offset else None))
                    index += has_offset
                else:
                    kernel._set_arg_buf(index, argument.tobytes())
                index += 1
            assert index == kernel.num_args, f"{launch.kernel} takes {kernel.num_args} arguments, not {index}"
            size = tuple(g * n for g, n in zip(launch.groups, launch.group_size, strict=True))
            self._calls.append(launcher(backend.queue, kernel, size, launch.group_size))

    @property
    def sockets(self) -> Iterable[Hashable]:
        return self._sockets

    def plug(self, socket: Hashable, buffer: Any, offset: int = 0) -> None:
        uses = self._sockets.get(socket, ())
        for kernel, index, _ in uses:
            kernel.set_arg(index, buffer)
        if self._offsets.get(socket) != offset:
            self._offsets[socket] = None  # in case Ctrl-C falls in the loop
            for kernel, index, own in uses:
                if own is not None:
                    kernel._set_arg_buf(index + 1, _as_long(offset + own))
            self._offsets[socket] = offset

    def run(self, part: slice = slice(None)) -> None:
        """Enqueues the launches, or some of them."""
        calls = self._calls[part]
        for call in calls:
            if status := call():
                raise launch_failure(self._backend.queue, self._kernels[self._calls.index(call)], status)
        self._backend.pace(len(calls))
