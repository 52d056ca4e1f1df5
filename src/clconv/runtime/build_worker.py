"""The program of a worker process that compiles for its parent. `build_process.py` is the parent's side.

It calls OpenCL through ctypes, since importing NumPy and pyopencl would take as long as two builds.

A message is a length and then so many bytes. The worker sends `READY`, and then answers each request with the
program's binary, or with an empty message if the build failed. A request is three messages: `SOURCE` or `BINARY`, the
compiler's options, and the code.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_uint, c_void_p
from typing import IO, Any

READY, SOURCE, BINARY = b"clconv builds", b"source", b"binary"

_LENGTH_BYTES = 4
_MOST_HANDLES = 64
#: From CL/cl.h.
_PLATFORM_VERSION, _DEVICE_NAME, _DRIVER_VERSION = 0x0901, 0x102B, 0x102D
_BINARY_SIZES, _BINARIES, _ALL_DEVICES = 0x1165, 0x1166, 0xFFFFFFFF


def send(pipe: IO[bytes], *messages: bytes) -> None:
    pipe.write(b"".join(len(message).to_bytes(_LENGTH_BYTES) + message for message in messages))
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Raises `EOFError` if the other side has ended."""
    head = pipe.read(_LENGTH_BYTES)
    message = pipe.read(int.from_bytes(head))
    if len(head) < _LENGTH_BYTES or len(message) < int.from_bytes(head):
        raise EOFError
    return message


class _Driver:
    """A context on the device that has this position among its platform's, and these three `names`."""

    def __init__(self, loader: str, position: int, names: list[str]) -> None:
        self._cl = cl = ctypes.CDLL(loader)
        for function in cl.clCreateContext, cl.clCreateProgramWithSource, cl.clCreateProgramWithBinary:
            function.restype = c_void_p
        self._device = next(
            device
            for platform in self._platforms()
            for device in _handles(cl.clGetDeviceIDs, platform, ctypes.c_uint64(_ALL_DEVICES))[position:][:1]
            if names == self._names(platform, device)
        )
        self._context = c_void_p(cl.clCreateContext(None, 1, byref(self._device), None, None, None))

    def build(self, kind: bytes, options: bytes, code: bytes) -> bytes:
        cl, device = self._cl, byref(self._device)
        text, size = c_char_p(code), c_size_t(len(code))
        program = c_void_p(
            cl.clCreateProgramWithSource(self._context, 1, byref(text), byref(size), None)
            if kind == SOURCE
            else cl.clCreateProgramWithBinary(self._context, 1, device, byref(size), byref(text), None, None)
        )

        def fails_to_get(what: int, answer: Any) -> Any:
            return cl.clGetProgramInfo(program, what, c_size_t(ctypes.sizeof(answer)), byref(answer), None)

        try:
            if cl.clBuildProgram(program, 1, device, options, None, None) or fails_to_get(
                _BINARY_SIZES, size
            ):
                return b""
            binary = ctypes.create_string_buffer(size.value)
            return b"" if fails_to_get(_BINARIES, c_void_p(ctypes.addressof(binary))) else binary.raw
        finally:
            cl.clReleaseProgram(program)

    def _platforms(self) -> list[c_void_p]:
        """As `drivers.platforms` finds them."""
        if sys.platform != "win32":
            return _handles(self._cl.clGetPlatformIDs)
        from . import intel_runtime

        intel_runtime.load_windows_dependencies()
        return [*_handles(self._cl.clGetPlatformIDs), *map(c_void_p, intel_runtime.platform_pointers())]

    def _names(self, platform: c_void_p, device: c_void_p) -> list[str]:
        return [
            _text(self._cl.clGetPlatformInfo, platform, _PLATFORM_VERSION),
            *(_text(self._cl.clGetDeviceInfo, device, what) for what in (_DEVICE_NAME, _DRIVER_VERSION)),
        ]


def _handles(listing: Callable[..., int], *arguments: object) -> list[c_void_p]:
    found, count = (c_void_p * _MOST_HANDLES)(), c_uint()
    listing(*arguments, _MOST_HANDLES, found, byref(count))
    return list(map(c_void_p, found[: count.value]))


def _text(asking: Callable[..., int], handle: c_void_p, what: int) -> str:
    answer = ctypes.create_string_buffer(4096)
    asking(handle, what, c_size_t(len(answer)), answer, None)
    return answer.value.decode(errors="replace")


def _serve(loader: str, position: str, *names: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print too
    driver = _Driver(loader, int(position), list(names))
    send(answers, READY)
    while True:  # until an EOFError
        send(answers, driver.build(*[receive(sys.stdin.buffer) for _ in range(3)]))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
