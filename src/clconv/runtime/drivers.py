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
from importlib import metadata
from typing import Any

from ..core.errors import DeviceError, Error, OutOfMemoryError
from .foreign_caches import keep_invokers_in_memory, writable_pocl_cache

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_USERS_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGQUIT", "SIGXFSZ")


def _register_intel_runtime() -> None:
    """The wheel's own .icd file holds a wrong path, so name its library to the loader."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    known = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    found = [os.path.realpath(str(file.locate())) for file in files if file.name in _INTEL_LIBRARIES]
    if found:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys([*known, *found]))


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


_register_intel_runtime()
with _own_loader():
    import pyopencl
    import pyopencl.tools

cl: Any = pyopencl
keep_invokers_in_memory(cl)


@cache
def handles() -> list[Any]:
    """Every driver's devices, once each: a driver that is named twice is listed twice."""
    found: dict[tuple[object, ...], Any] = {}
    # With no driver at all the loader reports an error, as does a driver with no device.
    with keeping_signal_handlers(), writable_pocl_cache(), suppress(cl.Error):
        for driver in cl.get_platforms():
            with suppress(cl.Error):
                for position, handle in enumerate(driver.get_devices()):
                    found.setdefault((driver.name, driver.version, handle.name, position), handle)
    return list(found.values())


def is_pocl_cpu(handle: Any, before: float = math.inf) -> bool:
    """Whether it is a CPU under PoCL, of a major version below `before`."""
    found = re.search(r"\bpocl (\d+)", handle.platform.version, re.IGNORECASE)
    return found is not None and int(found[1]) < before and bool(handle.type & cl.device_type.CPU)


def driver_failure(device_name: str, what: str, error: Exception) -> Error:
    """One of pyopencl's errors as one of ours. A driver may report a kernel's failure at any later call."""
    kind = OutOfMemoryError if isinstance(error, cl.MemoryError) else DeviceError
    return kind(f"{device_name} {what}: {error}")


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
        "(NVIDIA's display driver, rocm-opencl-icd or mesa-opencl-icd for AMD, intel-opencl-icd for Intel)"
    )
