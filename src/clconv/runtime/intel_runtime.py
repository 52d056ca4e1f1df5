"""Intel's CPU runtime as the `cpu` extra installs it, where neither OpenCL's loader nor Windows would look."""

import ctypes
import os
from collections.abc import Collection
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_RUNTIME = "intel-opencl-rt", ("libintelocl.so", "intelocl64.dll")
_WINDOWS_TBB = "tbb", ("tbb12.dll", "tbbmalloc.dll")
_MOST_PLATFORMS = 8


def register() -> None:
    """The wheel's own .icd file holds a wrong path, so name its library to the loader."""
    known = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    if found := _installed(*_RUNTIME):
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys([*known, *found]))


def load_windows_dependencies() -> None:
    """The runtime asks for TBB by name, and Windows does not search a virtual environment's `Library\\bin`.

    It does find a library that is loaded already, and the runtime's own libraries in a folder that was added.
    """
    if runtime := _installed(*_RUNTIME):
        tbb = _installed(*_WINDOWS_TBB)
        for folder in dict.fromkeys(Path(path).parent for path in (*runtime, *tbb)):
            with suppress(OSError):
                os.add_dll_directory(str(folder))  # type: ignore[attr-defined, unused-ignore]
        for path in tbb:
            with suppress(OSError):  # the runtime may have another copy; if not, it lists no device
                ctypes.CDLL(path)


def platform_pointers() -> list[int]:
    """The runtime's `cl_platform_id`s, asked of its library as a loader would (the extension cl_khr_icd).

    Any loader can use them, since each object of a driver points to that driver's table of functions.
    """
    pointers: list[int] = []
    for path in _installed(*_RUNTIME):
        with suppress(OSError, AttributeError):
            address_of = ctypes.CDLL(path).clGetExtensionFunctionAddress
            address_of.restype = ctypes.c_void_p
            # In version 2 of the extension the table is the loader's, and only the loader can make it.
            if address_of(b"clIcdGetFunctionAddressForPlatformKHR"):
                continue
            if address := address_of(b"clIcdGetPlatformIDsKHR"):
                signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
                found = (ctypes.c_void_p * _MOST_PLATFORMS)()
                signature(address)(_MOST_PLATFORMS, found, None)
                pointers += filter(None, found)
    return pointers


def _installed(distribution: str, names: Collection[str]) -> list[str]:
    """The paths of the distribution's files that have those names."""
    try:
        files = metadata.files(distribution) or []
    except metadata.PackageNotFoundError:
        return []
    return [os.path.realpath(str(file.locate())) for file in files if file.name in names]
