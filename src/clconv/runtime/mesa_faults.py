"""Changes a program's source so that it avoids the faults of Mesa's OpenCL driver, Rusticl.

Several can crash the process, which no check of a kernel's results could catch. Other drivers get the source as
it is.
"""

import re
from collections.abc import Callable
from typing import Any

from ..core.source import read
from .drivers import cl

_ADDRESSES = cl.kernel_arg_address_qualifier.GLOBAL, cl.kernel_arg_address_qualifier.CONSTANT


def _release(handle: Any) -> tuple[int, int] | None:
    """Mesa's release, or None for another driver."""
    found = re.match(r"(\d+)\.(\d+)", handle.driver_version) if handle.platform.name == "rusticl" else None
    return (int(found[1]), int(found[2])) if found else None


def runs_skipped_loads(handle: Any) -> bool:
    """Whether a load runs even where no work-item reaches it, if its address is the same for all of them.

    llvmpipe runs work-items as the lanes of a vector. After Mesa 25.0 such a load ignores their mask, so it also runs
    in a short branch that none takes, and once after a loop's last round, with a wild address or a null one.
    """
    release = _release(handle)
    return release is not None and release > (25, 0) and handle.name.startswith("llvmpipe")


def remedies(handle: Any) -> list[str]:
    """The files that go in front of each program. Each describes its fault.

    The faults were seen in Mesa 25.0 or 26.2, so a release between those gets the remedies of both. All but the last
    lie in the part of the compiler that every device shares.
    """
    release = _release(handle)
    if release is None:
        return []
    is_needed = {
        "mesa/struct_copies.cl": release < (26, 2),
        "mesa/loop_hints.cl": release < (26, 2),
        "mesa/halves.cl": release > (25, 0),
        "mesa/libclc.cl": release > (25, 0),
        "mesa/lane_zero.cl": runs_skipped_loads(handle),
    }
    return [name for name in is_needed if is_needed[name]]


def prelude(handle: Any) -> str:
    return "".join(read(__file__, name) for name in remedies(handle))


def with_masked_loads(source: str, build: Callable[[bytes, str], Any]) -> str:
    """The source with `mesa_lane_zero()` added to each pointer that a kernel is given, so that every load is masked.

    Macros write the kernels' parameters, so their names come from a first `build`, which takes options and source.
    """
    for kernel in build(b"-w -cl-kernel-arg-info", source).all_kernels():
        moves = "".join(f" {name} += mesa_lane_zero();" for name in _pointers(kernel))
        # A macro, in capitals, may stand for `kernel void`.
        head = rf"\b(void|[A-Z_]+)\s+{kernel.function_name}\s*\([^;{{}}]*\)\s*{{"
        source, found = re.subn(head, rf"\g<0>{moves}", source)
        assert found, f"the source of {kernel.function_name} must spell out its name"
    return source


def _pointers(kernel: Any) -> list[str]:
    info = cl.kernel_arg_info
    return [
        kernel.get_arg_info(index, info.NAME)
        for index in range(kernel.num_args)
        if kernel.get_arg_info(index, info.ADDRESS_QUALIFIER) in _ADDRESSES
        and kernel.get_arg_info(index, info.TYPE_NAME).endswith("*")
    ]
