"""Starts the team of `team.cl`, once it has passed a self-test."""

import ctypes
import math
import os
import platform
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...core import source
from ...core.errors import DeviceError
from ...core.layout import Shape, round_up
from ..compiler import Compiler
from ..drivers import cl, is_pocl_cpu
from ..switches import switch
from .libraries import WorkGroupFunction, cache_folder_of
from .records import ALIGNMENT, MEMBER_BYTES, Arguments, Header, Step

#: Roughly: the time-stamp counter runs at 2 to 4 GHz.
_TICKS_PER_MICROSECOND = 2500
#: In microseconds.
_TIMES = {
    "share": 4,  # the least work of a step for each member
    "waking_share": 40,  # the same for each member that must be woken
    "patience": 10,  # how long a thread spins before it offers its core
    "linger": 400,  # and before it sleeps
    "gap": 50,  # a thread that loses its core for this long is crowded
    "crowding": 20_000,  # for this long
}
#: A thread that causes one of these must take it itself.
_FAULTS = "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL"
#: The launch of the self-test.
_TEST_GROUPS, _ONE = (5, 3, 2), (1, 1, 1)


class Team:
    """Threads that run the kernels of one context, together with the thread that calls."""

    def __init__(self, queue: Any, compiler: Compiler, size: int) -> None:
        self._queue = cl.CommandQueue(queue.context, queue.device)
        #: One caller leads at a time.
        self.lock = threading.Lock()
        program = compiler.program(source.include(__file__, "team.cl"))
        if not (binary := program.pocl_binary) or not binary.has_no_local_arrays("report", 2):
            raise OSError("PoCL's binaries have an unknown format")
        self._reporter, self._reporting = program.kernel("report"), threading.Lock()
        self._report = np.zeros(3, np.uint64)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self._report_buffer = cl.Buffer(queue.context, flags, hostbuf=self._report)
        self._reporter.set_arg(0, self._report_buffer)
        if self.address_of(self._report_buffer) != self._report.ctypes.data:
            raise OSError("kernels do not work on the host's own memory")
        self._folder = cache_folder_of(int(self._report[1]), binary.library("report", _ONE, _ONE))

        idle = program.kernel("join_team")
        for index in range(idle.num_args):
            idle._set_arg_buf(index, bytes(8))
        cl.enqueue_nd_range_kernel(self._queue, idle, _ONE, _ONE).wait()  # PoCL now has its library
        self._join = self.function(binary.library("join_team", _ONE, _ONE))
        self._context = step_of(_ONE, _ONE)
        self.header = _new_header(size)
        self._test(self.function(binary.library("report", _TEST_GROUPS, _ONE)))
        with suppress(RuntimeError):  # the team works with however many threads the system allows
            for rank in range(1, size):
                threading.Thread(target=self._serve, args=(rank,), name=f"clconv-{rank}", daemon=True).start()

    def address_of(self, buffer: Any) -> int:
        """Where kernels find a buffer. This costs a launch through the driver, which also makes it allocate."""
        with self._reporting:
            self._reporter.set_arg(1, buffer)
            cl.enqueue_nd_range_kernel(self._queue, self._reporter, _ONE, _ONE).wait()
            return int(self._report[0])

    def function(self, name: str) -> WorkGroupFunction:
        """The function of a `PoclBinary.library`. The driver must have launched it."""
        return WorkGroupFunction(self._folder / name)

    def runner(self, steps: int, count: int, rank: int = 0) -> Callable[[], object]:
        """A call that runs `count` steps from that address. Hold `lock` around it."""
        arguments = Arguments(4)
        arguments.words[:] = [ctypes.addressof(self.header), rank, steps, count]
        pointers = arguments.address, ctypes.addressof(self._context) + Step.groups.offset, 0, 0, 0
        call = partial(self._join.call, *map(ctypes.c_void_p, pointers))
        vars(call)["arguments"] = arguments  # keeps them alive
        return call

    def _serve(self, rank: int) -> None:
        # Python handles signals on its main thread, whose waits they must interrupt.
        signal.pthread_sigmask(
            signal.SIG_BLOCK, signal.valid_signals() - {getattr(signal, name) for name in _FAULTS}
        )
        self.runner(0, 0, rank)()

    def _test(self, report: WorkGroupFunction) -> None:
        """Checks that a kernel finds its arguments and its place in the launch, and that each work-group runs once."""
        reports, arguments = np.zeros((math.prod(_TEST_GROUPS), 3), np.uint64), Arguments(2)
        arguments.words[:] = [reports.ctypes.data, 2**40]
        step = step_of(_TEST_GROUPS, _ONE)
        step.function, step.arguments = report.address, arguments.address
        self.runner(ctypes.addressof(step), 1)()
        if (reports[:, 0] != 2**40).any() or (reports[:, 2] != np.arange(len(reports)) + 1).any():
            raise OSError("a kernel gave wrong results")


def step_of(groups: Shape, group_size: Shape) -> Step:
    step = Step()
    step.groups[:], step.group_size[:] = (*groups, 1, 1)[:3], (*group_size, 1, 1)[:3]
    return step


def _new_header(size: int) -> Header:
    """With room for the members. It is never freed, since they may still be spinning while Python exits."""
    calloc = ctypes.CDLL(None).calloc
    calloc.restype = ctypes.c_void_p
    address = calloc(1, ctypes.sizeof(Header) + size * MEMBER_BYTES + ALIGNMENT)
    header = Header.from_address(round_up(address, ALIGNMENT))
    # PoCL reads any value that does not start with 1 as "off".
    header.size, header.pins = size, os.environ.get("POCL_AFFINITY", "1").startswith("1")
    for name, microseconds in _TIMES.items():
        setattr(header, name, microseconds * _TICKS_PER_MICROSECOND)
    return header


def start_team(queue: Any, compiler: Compiler, size: int) -> Team | None:
    """None for any driver but the releases of PoCL whose libraries have been tested, and if the user says so."""
    is_known = is_pocl_cpu(queue.device, before=8) and not is_pocl_cpu(queue.device, before=5)
    if not is_known or (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return None
    if switch("CLCONV_TEAM") is False:
        return None
    try:
        return Team(queue, compiler, size)
    except (OSError, DeviceError, cl.Error) as error:
        warnings.warn(
            "clconv leaves its kernels to PoCL's threads, which are slower, since the self-test of its own failed: "
            f"{str(error)[:400]}. CLCONV_TEAM=0 skips the test",
            stacklevel=1,
        )
        return None
