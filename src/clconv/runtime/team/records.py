"""The structs of `team.cl`, and arguments in the form that PoCL's work-group functions take."""

import ctypes
from ctypes import c_uint64

import numpy as np

from ...core.layout import Array

#: The alignment of OpenCL's largest type, which is also the distance that avoids false sharing.
ALIGNMENT = 128
MEMBER_BYTES = 3 * ALIGNMENT


class Step(ctypes.Structure):
    """One launch. The fields from `groups` on are PoCL's `pocl_context` (pocl_context.h), whose rest stays zero."""

    _fields_ = (
        ("function", c_uint64),
        ("arguments", c_uint64),
        ("work", c_uint64),
        ("groups", c_uint64 * 3),
        ("global_offset", c_uint64 * 3),
        ("group_size", c_uint64 * 3),
        ("rest", c_uint64 * 12),
    )


class Header(ctypes.Structure):
    """The struct `Team`, up to its members."""

    _fields_ = (
        *(
            (name, c_uint64)
            for name in ("size", "pins", "share", "waking_share", "patience", "linger", "gap", "crowding")
        ),
        ("padding", c_uint64 * 8),
        ("step", c_uint64),
        ("width", c_uint64),
        ("rest", c_uint64 * 30),
    )


def aligned_copy(data: bytes) -> Array:
    raw = np.empty(len(data) + ALIGNMENT, np.uint8)
    copy = raw[-raw.ctypes.data % ALIGNMENT :][: len(data)]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


class Arguments:
    """An array that points to the value of each of a kernel's parameters. A buffer's value is its address."""

    def __init__(self, count: int) -> None:
        #: The values of up to eight bytes.
        self.words = (c_uint64 * count)()
        first = ctypes.addressof(self.words)
        self._pointers = (c_uint64 * count)(*range(first, first + 8 * count, 8))
        self._long_values: dict[int, Array] = {}
        self.address = ctypes.addressof(self._pointers)

    def set(self, index: int, value: bytes) -> None:
        if len(value) <= 8:
            self.words[index] = int.from_bytes(value, "little")
        else:
            self._long_values[index] = copy = aligned_copy(value)
            self._pointers[index] = copy.ctypes.data
