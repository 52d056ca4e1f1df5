"""A binder's launches, as steps for the team."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...core.recipe import Image, Launch
from ..compiler import CompiledProgram
from .memory import AddressedMemory
from .records import Arguments, Step, aligned_copy
from .team import Team, step_of

#: `team.cl` numbers a step's work-groups in 32 bits.
_MAX_GROUPS = 2**31


class StepKernel:
    """Takes arguments as a pyopencl kernel does. It passes them on to one while the driver may have to launch it."""

    def __init__(self, kernel: Any, memory: AddressedMemory) -> None:
        self.num_args = kernel.num_args
        self.arguments = Arguments(self.num_args)
        self.drivers_kernel = kernel
        self._words, self._address_of = self.arguments.words, memory.address_of

    def set_arg(self, index: int, buffer: Any) -> None:
        self._words[index] = 0 if buffer is None else self._address_of(buffer)
        if self.drivers_kernel is not None:
            self.drivers_kernel.set_arg(index, buffer)

    def _set_arg_buf(self, index: int, value: bytes) -> None:
        self.arguments.set(index, value)
        if self.drivers_kernel is not None:
            self.drivers_kernel._set_arg_buf(index, value)


class Job:
    def __init__(
        self,
        launches: Sequence[tuple[Launch, CompiledProgram, Any]],
        team: Team,
        queue: Any,
        memory: AddressedMemory,
    ) -> None:
        """Each launch comes with its program and its pyopencl kernel, and `suits_team`."""
        self._team, self._queue, self._memory = team, queue, memory
        self.kernels = [StepKernel(kernel, memory) for _, _, kernel in launches]
        self._libraries = [
            (binary, binary.library(x.kernel, x.groups, x.group_size))
            for x, program, _ in launches
            if (binary := program.pocl_binary)
        ]
        self._steps = (Step * len(launches))(*(step_of(x.groups, x.group_size) for x, _, _ in launches))
        for step, kernel in zip(self._steps, self.kernels, strict=True):
            step.arguments = kernel.arguments.address
        self._run_all: Callable[[], object] | None = None
        self._take_over()

    def resize(self, launches: Sequence[Launch]) -> bool:
        """Takes the numbers of work-groups of other launches of its kernels. False if they need other code."""
        if not all(
            0 < math.prod(x.groups) < _MAX_GROUPS and binary.library(x.kernel, x.groups, x.group_size) == name
            for x, (binary, name) in zip(launches, self._libraries, strict=True)
        ):
            return False
        for step, launch in zip(self._steps, launches, strict=True):
            step.groups[: len(launch.groups)], step.work = launch.groups, 0
        return True

    def table(self, data: bytes) -> Any:
        """A buffer of those bytes. It lies over the host's memory, whose address costs no launch."""
        copy = aligned_copy(data)
        return self._memory.over(copy, copy.ctypes.data, len(data))

    def run(self, part: slice | None, enqueue: Callable[[slice | None], None]) -> None:
        """Runs the launches, or some of them, and waits. `enqueue` gives them to the driver instead."""
        run = self._run_all
        if run is None:
            self._run_by_driver(part, enqueue)
            return
        if part is not None:
            indices = range(len(self._steps))[part]
            run = self._team.runner(
                ctypes.addressof(self._steps) + indices.start * ctypes.sizeof(Step), len(indices)
            )
        self._queue.finish()
        with self._team.lock:
            run()

    def _run_by_driver(self, part: slice | None, enqueue: Callable[[slice | None], None]) -> None:
        try:
            enqueue(part)
        finally:
            self._queue.finish()  # the driver does not keep the tables' memory alive
        for binary, name in self._libraries[part or slice(None)]:
            if name not in binary.functions:
                binary.functions[name] = None
                with suppress(OSError):  # as when the cache was cleared meanwhile; the driver then carries on
                    binary.functions[name] = self._team.function(name)
        self._take_over()

    def _take_over(self) -> None:
        """Has the team run the job from now on, if the code of every step is known."""
        functions = [found for binary, name in self._libraries if (found := binary.functions.get(name))]
        if len(functions) == len(self._steps):
            for step, function in zip(self._steps, functions, strict=True):
                step.function = function.address
            self._functions = functions
            self._run_all = self._team.runner(ctypes.addressof(self._steps), len(self._steps))
            for kernel in self.kernels:
                kernel.drivers_kernel = None


def suits_team(launch: Launch, program: CompiledProgram, kernel: Any) -> bool:
    """Only the driver can supply images and local memory, which the CPU's own kernels do without."""
    return (
        program.pocl_binary is not None
        and program.pocl_binary.has_no_local_arrays(launch.kernel, kernel.num_args)
        and not any(isinstance(getattr(argument, "storage", None), Image) for argument in launch.arguments)
        and 0 < math.prod(launch.groups) < _MAX_GROUPS
    )
