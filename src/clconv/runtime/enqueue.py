"""Launches a kernel without asking for an event.

pyopencl always asks for one, and on NVIDIA each event leaves the GPU idle for 2 µs: more than the launch itself.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import DeviceError, Error, OutOfMemoryError
from ..core.layout import Shape
from .drivers import IS_WINDOWS, cl

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


def loader_path(module: Path, *, is_windows: bool) -> str:
    """A library that gives the functions of the very loader that pyopencl's extension `module` uses."""
    if not is_windows:
        return str(module)  # a symbol is looked up in the module's dependencies too
    # The wheel brings its own loader, with a hash in its name. The system has one only if a GPU's driver brought it.
    bundled = (module.parent.parent / "pyopencl.libs").glob("*.dll")
    return next((str(path) for path in bundled if path.name.lower().startswith("opencl")), "OpenCL.dll")


LOADER = loader_path(Path(cl._cl.__file__), is_windows=IS_WINDOWS)
_enqueue = ctypes.CDLL(LOADER).clEnqueueNDRangeKernel


def launcher(queue: Any, kernel: Any, size: Shape, group_size: Shape) -> Callable[[], int]:
    """A call that enqueues the kernel and returns OpenCL's status. The caller keeps both objects alive."""
    sizes = ctypes.c_size_t * len(size)
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    return partial(_enqueue, *handles, len(size), None, sizes(*size), sizes(*group_size), 0, None, None)


def launch_failure(queue: Any, kernel: Any, status: int) -> Error:
    kind = OutOfMemoryError if status in _OUT_OF_MEMORY else DeviceError
    cause = cl.status_code.to_string(status, "error %d")
    return kind(f"{queue.device.name.strip()} cannot run {kernel.function_name}: {cause}")
