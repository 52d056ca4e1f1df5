"""`clconv check`: whether each family of kernels is right on a device, and how fast it is."""

import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import DeviceError, UnsupportedError
from . import terminal
from .checkup.records import Case, Family, Outcome, Speed, Status


def check(
    families: Annotated[
        list[Family] | None,
        typer.Option("--only", metavar="FAMILY", help=f"One of {', '.join(Family)}. May be repeated."),
    ] = None,
    lists_all: Annotated[bool, typer.Option("--all", help="List each case, and not each family.")] = False,
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Check every family of kernels on a device, in about a minute. With --json, write a report for a bug."""
    from .checkup import report, text
    from .checkup.supervisor import Supervisor

    if not sys.executable or getattr(sys, "frozen", False):
        raise UnsupportedError("clconv check starts Python processes, which a frozen application cannot")
    start, error = time.monotonic(), None
    outcomes, speeds = dict[Case, Outcome](), dict[Case, Speed]()
    with (
        _cleaning_up_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="clconv-check-", ignore_cleanup_errors=True) as folder,
        Supervisor(Path(folder)) as supervisor,
        terminal.progress() as bar,
    ):
        task = bar.add_task("Opening the device", total=None)
        try:
            cases = supervisor.open(device, families or list(Family))
        except DeviceError as failure:
            error = str(failure)
        else:
            bar.update(task, description="Compiling and checking", total=len(cases))
            outcomes = supervisor.check(cases, lambda: bar.advance(task))
            right = sum(outcome.status == Status.right for outcome in outcomes.values())
            bar.remove_task(task)
            task = bar.add_task("Timing", total=right)
            speeds = supervisor.time(outcomes, lambda: bar.advance(task))
    found = report.assemble(supervisor, outcomes, speeds, error, time.monotonic() - start)
    if json:
        terminal.print_json(found)
    else:
        text.print_report(found, lists_all=lists_all)
    if not found["defaults_are_right"]:
        defaults = [outcome.status for case, outcome in outcomes.items() if case.algorithm is None]
        faulty = len(defaults) - defaults.count(Status.right)
        raise DeviceError(found["error"] or f"{faulty} of {len(defaults)} defaults are not right")


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Makes `kill` and `timeout` unwind the stack, so that no worker and no temporary folder is left behind."""
    if threading.current_thread() is not threading.main_thread():  # Python's rule for `signal.signal`
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
