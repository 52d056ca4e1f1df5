"""Files that are still being written, and their removal when the process fails or is told to end."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO

#: What `kill`, a job scheduler and a closing terminal send. By default they end Python without running `finally`.
_TERMINATING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_unfinished: set[Path] = set()
#: Held while a file is created. It is re-entrant, since the signal handler may interrupt its holder.
_creating = threading.RLock()


@contextmanager
def renamed_when_complete(partial: Path, final: Path) -> Iterator[BinaryIO]:
    """Yields a new file at `partial`, which replaces `final` if the block ends well and is deleted otherwise."""
    try:
        with _creating:
            _unfinished.add(partial)
            file = partial.open("x+b")
        with file:
            yield file
        partial.replace(final)
    finally:
        with suppress(OSError):  # it was renamed, or never made
            partial.unlink()
        _unfinished.discard(partial)


@contextmanager
def removed_on_termination() -> Iterator[None]:
    """Within it, SIGTERM and SIGHUP delete the unfinished files of every thread, and then end the process as usual.

    It is for clconv's own processes. A signal that is ignored, as under `nohup`, or handled already is left alone.
    """
    is_allowed = threading.current_thread() is threading.main_thread()  # Python's rule for `signal.signal`
    taken = [n for n in _TERMINATING_SIGNALS if is_allowed and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _terminate(number: int, frame: FrameType | None) -> None:
    """It does not wait for writers: encoding a large picture can outlast the grace period before SIGKILL."""
    with _creating:
        for path in list(_unfinished):
            with suppress(OSError):
                path.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process is immune to a signal's default action
