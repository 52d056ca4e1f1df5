"""Progress bars for long work that starts from Python: tuning, and compiling a network.

They show on stderr if that is a terminal, and leave nothing behind. `CLCONV_PROGRESS=0` hides them.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

from ..runtime.switches import switch

#: A callback that takes the number of steps done, and their total.
Progress: TypeAlias = Callable[[int, int], object]

#: A start shows its bar after this many seconds.
_PATIENCE = 2.0
#: A model may compile in several batches. One that begins this soon after another belongs to the same start.
_SAME_START = 1.0


class _LastStart:
    began = ended = -math.inf


@contextmanager
def progress_bar(description: str, delay: float = 0) -> Iterator[Progress]:
    """A bar that appears after `delay` seconds."""
    if switch("CLCONV_PROGRESS") is False or not _is_free_terminal():
        yield lambda done, total: None
        return
    counts: dict[str, Any] = {"total": None}
    shown: list[tuple[Any, Any]] = []

    def advance(done: int, total: int) -> None:
        counts.update(completed=done, total=total)
        for bar, task in shown:
            bar.update(task, **counts)

    def show() -> None:
        from rich import progress
        from rich.console import Console

        if _is_free_terminal():
            text = progress.TextColumn("{task.description}", markup=False)
            columns = text, progress.BarColumn(), progress.TimeElapsedColumn()
            bar = progress.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            shown.append((bar, bar.add_task(description, **counts)))
            cleanup.enter_context(bar)

    with ExitStack() as cleanup, ExitStack() as waiting:
        if delay <= 0:
            show()
        else:
            with suppress(RuntimeError):  # the system allows no more threads
                (timer := threading.Timer(delay, show)).start()
                waiting.callback(timer.join)
                waiting.callback(timer.cancel)
        yield advance


@contextmanager
def start_bar() -> Iterator[Progress]:
    """The bar for compiling a network, which appears only if that takes long."""
    if (now := time.monotonic()) - _LastStart.ended > _SAME_START:
        _LastStart.began = now
    try:
        # A batch that the cache holds ends before its bar could flicker.
        with progress_bar("Compiling kernels", max(_LastStart.began + _PATIENCE - now, 0.2)) as progress:
            yield progress
    finally:
        _LastStart.ended = time.monotonic()


def _is_free_terminal() -> bool:
    """Whether stderr is a terminal that shows no other display of rich's, which would have wrapped it."""
    with suppress(AttributeError, ValueError):  # it is None, or closed
        return sys.stderr.isatty() and not hasattr(sys.stderr, "rich_proxied_file")
    return False
