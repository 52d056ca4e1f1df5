"""Loads the machine code that PoCL has made of a kernel.

At a kernel's first launch, PoCL compiles it for that size of work-group into a shared library in its cache folder.
The library has one function, which runs one work-group: `pocl_workgroup_func` in PoCL's pocl_cl.h.
"""

import ctypes
import os
import weakref
from pathlib import Path, PurePath


class _SymbolInfo(ctypes.Structure):
    """C's `Dl_info`."""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def cache_folder_of(code_address: int, name: str) -> Path:
    """PoCL's cache folder, from an address within the library of that name."""
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(code_address), ctypes.byref(info))
    path = Path(os.fsdecode(info.file or b""))
    if not str(path).endswith(f"/{name}"):
        raise OSError(f"PoCL ran {path}, and not {name}")
    return path.absolute().parents[len(PurePath(name).parts) - 1]


class WorkGroupFunction:
    """The function of one library, which stays loaded for as long as this object lives."""

    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        weakref.finalize(self, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle)).atexit = False
        try:
            self.call = library[f"_pocl_kernel_{path.stem}_workgroup"]
        except AttributeError as error:
            raise OSError(str(error)) from None
        self.call.restype = None
        self.address: int = ctypes.cast(self.call, ctypes.c_void_p).value or 0
