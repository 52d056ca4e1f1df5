"""Reads what the team must know of a program from PoCL's binary of it, whose format is that of pocl_binary.c."""

import re
from typing import Any

from ...core.layout import Shape

#: The header ends with the hash that names the program's folder in PoCL's cache.
_HEADER = re.compile(rb"poclbin.{0,64}?([A-P]{2}/[A-P]{30,})", re.DOTALL)
#: A kernel's record has its name's length, its name, and the numbers of its parameters and of its local arrays.
_KERNEL_WITHOUT_LOCALS = re.compile(rb"([^\0])\0{3}(\w+)([^\0])\0{7}")
#: PoCL compiles a kernel apart for launches of fewer work-items than this along every axis.
_SMALL_GRID = 65535


class PoclBinary:
    def __init__(self, folder: str, without_locals: set[tuple[str, int]]) -> None:
        self._folder, self._without_locals = folder, without_locals
        #: The `WorkGroupFunction` of each library that the driver has launched, or None if it could not be loaded.
        self.functions: dict[str, Any] = {}

    def has_no_local_arrays(self, kernel: str, parameters: int) -> bool:
        """Such arrays are hidden parameters, which only the driver fills. PoCL 5 reports their size as 0."""
        return (kernel, parameters) in self._without_locals

    def library(self, kernel: str, groups: Shape, group_size: Shape) -> str:
        """The path in PoCL's cache of the code for such a launch (`pocl_cache_kernel_cachedir_path`)."""
        is_small = max(g * n for g, n in zip(groups, group_size, strict=True)) < _SMALL_GRID
        variant = "{}-{}-{}-goffs0".format(*group_size, 1, 1) + "-smallgrid" * is_small
        return f"{self._folder}/{kernel}/{variant}/{kernel}.so"


def read_binary(binary: bytes) -> PoclBinary | None:
    """None for another driver's."""
    if not (header := _HEADER.match(binary)):
        return None
    kernels = _KERNEL_WITHOUT_LOCALS.findall(binary)
    return PoclBinary(
        header[1].decode(),
        {(name.decode(), count[0]) for length, name, count in kernels if length[0] == len(name)},
    )
