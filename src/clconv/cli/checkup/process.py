"""A worker process, as its supervisor sees it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .records import Status

#: A request that takes longer has hung. The slowest, a cold build of a network, takes seconds.
PATIENCE_SECONDS = 120.0
_COMMAND = sys.executable, "-P", "-m", f"{__package__}.worker"
#: A driver says what is wrong and then dumps its stack. Python ends its traceback with the cause.
_FIRST_LINES, _LAST_LINES = 6, 2


class Answer(NamedTuple):
    value: Any = None
    #: Why there is no value.
    error: str | None = None
    #: Whether the error lies in the user's options or environment.
    is_misuse: bool = False
    warnings: tuple[str, ...] = ()
    #: How the request ended, if it has an error.
    status: Status = Status.failed


class Worker:
    """It keeps its kernels and verdicts in `folder`, and so sees none of the user's."""

    def __init__(self, folder: Path) -> None:
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._has_hung = False
        self._process = subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, encoding="ascii",
            errors="replace", env=os.environ | {"CLCONV_CACHE_DIR": str(folder), "CLCONV_TUNE": "0"},
        )  # fmt: skip

    def ask(self, *request: object) -> Answer:
        assert self._process.stdin
        assert self._process.stdout
        start = os.fstat(self._log.fileno()).st_size
        alarm = threading.Timer(PATIENCE_SECONDS, self._give_up)
        alarm.daemon = True
        alarm.start()
        try:
            with suppress(OSError):
                print(json.dumps(request), file=self._process.stdin, flush=True)
                for line in self._process.stdout:
                    with suppress(ValueError, TypeError):  # a library may print while it is imported
                        return Answer(**json.loads(line))
            status = self._process.wait()
        finally:
            alarm.cancel()
        if self._has_hung:
            return Answer(error=f"it gave no answer in {PATIENCE_SECONDS:.0f} s", status=Status.hung)
        return Answer(error=f"the process {_ending(status)}{self._last_words(start)}", status=Status.crashed)

    def stop(self) -> None:
        """Any thread may call it. A driver's own clean-up at exit is skipped, since that can hang too."""
        self._process.kill()

    def close(self) -> None:
        self.stop()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                assert file
                file.close()

    def _give_up(self) -> None:
        self._has_hung = True
        self.stop()

    def _last_words(self, start: int) -> str:
        """What the process printed during the request."""
        self._log.seek(start)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        if len(lines) > _FIRST_LINES + _LAST_LINES:
            lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
        return f", after printing: {chr(10).join(lines)}" if lines else ""


def _ending(status: int) -> str:
    with suppress(ValueError):
        return f"was ended by {signal.Signals(-status).name}"
    # Windows reports a crash as a status such as 0xc0000005.
    return f"ended with status {status:{'#x' if status > 255 else 'd'}}"
