"""The file that `end_profiling` writes, for `SessionOptions.enable_profiling`."""

import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.errors import FileError

#: As many as onnxruntime keeps.
_MOST_EVENTS = 1_000_000


class TracedRun:
    """Stands in for a session's `run`, and notes each call. A session that is not profiled pays nothing for it."""

    def __init__(self, run: Callable[..., list[Any]], prefix: str) -> None:
        self._run, self._prefix = run, prefix
        self.start_ns, self._origin = time.time_ns(), time.perf_counter_ns()
        self._calls: list[tuple[int, int, int]] = []

    def __call__(self, *arguments: Any, **keywords: Any) -> list[Any]:
        start = time.perf_counter_ns()
        outputs = self._run(*arguments, **keywords)
        if len(self._calls) < _MOST_EVENTS:
            self._calls.append(
                (threading.get_native_id(), start - self._origin, time.perf_counter_ns() - start)
            )
        return outputs

    def write(self) -> str:
        """Writes the calls in Chrome's trace format, under a name like onnxruntime's, and returns that."""
        seconds, rest = divmod(self.start_ns, 10**9)
        name = f"{self._prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S', time.localtime(seconds))}_{rest // 1000:06}.json"
        common = {"cat": "Session", "pid": os.getpid(), "ph": "X", "name": "model_run", "args": {}}
        events = [
            common | {"tid": tid, "ts": start // 1000, "dur": spent // 1000}
            for tid, start, spent in self._calls
        ]
        try:
            Path(name).write_text(json.dumps(events), encoding="utf-8")
        except OSError as error:
            raise FileError(
                f"cannot write {name}: {error.strerror}; set another profile_file_prefix"
            ) from None
        return name
