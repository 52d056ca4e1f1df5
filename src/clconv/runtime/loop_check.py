"""Refuses a driver that cannot run a long loop, on which only the smallest problems would come out right."""

from typing import Any

import numpy as np

from ..core.errors import DeviceError
from .compiler import Compiler
from .drivers import cl, handles, is_pocl_cpu
from .trust import is_tested

#: Mesa 22's llvmpipe leaves every loop, without an error, once a kernel's loops have run 65,535 rounds in all.
_ROUNDS = 70_000

# LLVM replaces this loop by its result, so even Oclgrind is quick. llvmpipe's limit becomes part of that result.
_SOURCE = """kernel void count_rounds(global int *rounds) {
    int done = 0;
    for (int left = *rounds; left > 0; left--) done += 2;
    *rounds = done;
}"""


def is_worth_checking(handle: Any) -> bool:
    """Whether to check a device as it opens. A cold start waits for that build, so a lone tested driver is spared.

    PoCL is not, since it fails every build on a processor that is too new for it.
    """
    return not is_tested(handle) or len(handles()) > 1 or is_pocl_cpu(handle)


def check_loops(queue: Any, compiler: Compiler) -> None:
    """Also raises for a driver that lists a device, and then fails every build or launch."""
    program, counted = compiler.program(_SOURCE), np.array([_ROUNDS], np.int32)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=counted)
    kernel = program.kernel("count_rounds")
    kernel.set_arg(0, buffer)
    queue = cl.CommandQueue(queue.context, queue.device)  # a user's own queue may hold work that waits
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, counted, buffer)
    if counted[0] != 2 * _ROUNDS:
        handle = queue.device
        raise DeviceError(
            f"{handle.name.strip()} ({handle.platform.name.strip()} {handle.driver_version.strip()}) would give wrong "
            f"results: its driver ran {counted[0] // 2:,} of a loop's {_ROUNDS:,} rounds. "
            "Update the driver (Mesa's llvmpipe to version 25), or choose another device"
        )
