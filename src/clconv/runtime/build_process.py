"""Starts a worker process that compiles, and passes it code. `build_worker.py` is what it runs.

The worker never imports the user's script, so that needs no `__main__` guard, and a daemonic process may have workers
too. It writes no file, so it may be killed at any moment, and it ends by itself when its parent does.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import build_worker
from .build_worker import BINARY, READY, SOURCE, receive, send
from .drivers import is_apple, is_pocl_cpu
from .enqueue import LOADER
from .foreign_caches import pocl_cache_setting


class NotBuiltError(Exception):
    """The worker's driver refused the code."""


def can_have_workers(handle: Any) -> bool:
    """Whether other processes can compile for a pyopencl device."""
    # In a frozen application, or in one that embeds Python, `sys.executable` may be the application.
    is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    is_frozen = getattr(sys, "frozen", False) or "__compiled__" in globals()  # the latter is Nuitka's mark
    # Apple's binaries do not load, and Oclgrind is not among the loader's drivers.
    return is_python and not is_frozen and not is_apple(handle) and "Oclgrind" not in handle.platform.name


class BuildProcess:
    """One worker. Once it has ended, its methods raise `OSError` or `EOFError`."""

    def __init__(self, handle: Any) -> None:
        names = handle.platform.version, handle.name, handle.driver_version
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        if is_pocl_cpu(handle):
            # PoCL compiles each kernel again at its first launch, for that size of work-group, and one at a time.
            # This has it do so now, for the work-groups of one work-item that nearly all of a CPU's kernels have.
            environment = {"POCL_BINARY_SPECIALIZE_WG": "1-1-1-goffs0-smallgrid"} | environment
            environment |= pocl_cache_setting()
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", build_worker.__name__, LOADER, str(_position(handle)), *names],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )  # fmt: skip
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def wait_until_ready(self) -> None:
        if receive(self._answers) != READY:
            raise EOFError

    def build(self, options: bytes, code: str | bytes) -> bytes:
        """The binary of a program, from its source or from a binary."""
        kind, data = (SOURCE, code.encode()) if isinstance(code, str) else (BINARY, code)
        send(self._requests, kind, options, data)
        if not (binary := receive(self._answers)):
            raise NotBuiltError
        return binary

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        for pipe in self._requests, self._answers:
            with suppress(OSError):
                pipe.close()
        self._process.wait()


def _position(handle: Any) -> int:
    """Among its platform's devices. A sub-device is not listed, and compiles as its whole does."""
    listed = handle.platform.get_devices()
    return int(listed.index(handle)) if handle in listed else 0
