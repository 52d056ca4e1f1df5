"""Finds the OpenCL drivers, and loads them without disturbing the process."""

import ctypes
import math
import os
import platform
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ..core.errors import DeviceError, OutOfMemoryError
from . import intel_runtime
from .foreign_caches import keep_invokers_in_memory, writable_pocl_cache

IS_WINDOWS = sys.platform == "win32"
_USERS_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGQUIT", "SIGXFSZ")


@contextmanager
def _own_loader() -> Iterator[None]:
    """Makes pyopencl bind to its own ICD loader, and not to the system's, which OpenCV may have loaded.

    The system's ignores `OCL_ICD_FILENAMES`.
    """
    if "cv2" not in sys.modules or not hasattr(os, "RTLD_DEEPBIND"):
        yield
        return
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Restores the process's signal handlers, which the LLVM inside a CPU driver replaces.

    It calls `sigaction`, since `signal.signal` works only on the main thread.
    """
    if os.name != "posix":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    saved = {int(getattr(signal, name)): ctypes.create_string_buffer(512) for name in _USERS_SIGNALS}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)


intel_runtime.register()
with _own_loader():
    import pyopencl
    import pyopencl.tools

cl: Any = pyopencl
keep_invokers_in_memory(cl)


@cache
def platforms() -> list[Any]:
    """Every driver, whether it has devices or not. One may come twice."""
    found: list[Any] = []
    if IS_WINDOWS:
        intel_runtime.load_windows_dependencies()
    # With no driver at all the loader reports an error.
    with keeping_signal_handlers(), writable_pocl_cache(), suppress(cl.Error):
        found += cl.get_platforms()
    # In an administrator's process the loader ignores OCL_ICD_FILENAMES.
    if IS_WINDOWS:
        found += map(cl.Platform.from_int_ptr, intel_runtime.platform_pointers())
    return found


@cache
def handles() -> list[Any]:
    """Every driver's devices, once each: a driver that is named twice is listed twice."""
    found: dict[tuple[object, ...], Any] = {}
    with keeping_signal_handlers(), writable_pocl_cache():
        for driver in platforms():
            with suppress(cl.Error):  # a driver with no device reports an error
                for position, handle in enumerate(driver.get_devices()):
                    found.setdefault((driver.name, driver.version, handle.name, position), handle)
    return list(found.values())


def is_pocl_cpu(handle: Any, before: float = math.inf) -> bool:
    """Whether it is a CPU under PoCL, of a major version below `before`."""
    found = re.search(r"\bpocl (\d+)", handle.platform.version, re.IGNORECASE)
    return found is not None and int(found[1]) < before and bool(handle.type & cl.device_type.CPU)


def is_intel_cpu(handle: Any) -> bool:
    """Whether it is a CPU, of any make, under Intel's runtime."""
    return "Intel" in handle.platform.name and handle.type == cl.device_type.CPU


def is_fpga_emulator(handle: Any) -> bool:
    """oneAPI installs one. It claims to be an accelerator, and runs on the CPU."""
    return "FPGA Emulation" in handle.name


def is_tested_cpu_driver(handle: Any) -> bool:
    """Whether it is a CPU under Intel's runtime or PoCL, whose queues are known to allow shortcuts."""
    return is_intel_cpu(handle) or is_pocl_cpu(handle)


def needs_flush(handle: Any) -> bool:
    """Whether enqueued work may lie idle until `clFlush` or a wait. OpenCL allows that, and Mesa does it."""
    return not (is_tested_cpu_driver(handle) or handle.platform.name.startswith("NVIDIA"))


def is_apple(handle: Any) -> bool:
    """Whether it is a device of macOS's own driver."""
    return bool(handle.platform.name.strip() == "Apple")


class DriverErrors:
    """Turns pyopencl's errors in a `with` block into ours. A driver may report a kernel's failure at any later call.

    It is a class because `contextlib.contextmanager` would add a microsecond or two to every small call.
    """

    __slots__ = ("_device_name", "_what")

    def __init__(self, device_name: str, what: str) -> None:
        self._device_name, self._what = device_name, what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, cl.Error):
            ours = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
            raise ours(f"{self._device_name} {self._what}: {error}") from None


def installation_advice() -> str:
    """What to install on this system to get a device."""
    extra = "run pip install '.[cpu]' in clconv's folder"
    intel = platform.machine().lower() in ("x86_64", "amd64")
    system = platform.system()
    if system == "Darwin":
        return (
            "macOS has OpenCL built in, but a virtual machine may not: run conda install -c conda-forge pocl"
        )
    if system == "Windows":
        gpu = "install your GPU's current driver, which includes OpenCL"
        return f"for a GPU, {gpu}; for the CPU, {extra}" if intel else gpu
    pocl = "install PoCL (apt install pocl-opencl-icd, or conda install -c conda-forge pocl-cpu)"
    return (
        f"for the CPU, {f'{extra}, or ' if intel else ''}{pocl}; for a GPU, install its OpenCL driver "
        "(NVIDIA's display driver, rocm-opencl-icd for AMD, intel-opencl-icd for Intel, or mesa-opencl-icd with "
        "RUSTICL_ENABLE=radeonsi or iris)"
    )
