"""What the graphs of one model share: its options, its programs, and what to do about a missing operator."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..graph import ProgramCache
from ..graph.options import Options
from .errors import no_kernel

CAPTURES_KEPT = 16


class Runner:
    def __init__(self, options: Options, program_cache: ProgramCache, *, allows_fallback: bool) -> None:
        self.options, self.program_cache, self.allows_fallback = options, program_cache, allows_fallback
        #: In LRU order: the most recently used comes last.
        self.captures: OrderedDict[Hashable, Any] = OrderedDict()
        #: The most graphs that one call has run. Each of them may keep `CAPTURES_KEPT` captures.
        self._graphs = 1
        self._announced: set[str] = set()
        self._lock = threading.Lock()

    def on_missing(self, operators: set[str]) -> None:
        """Refuses operators that have no kernel, or announces once that they run in PyTorch."""
        if not self.allows_fallback:
            raise no_kernel(", ".join(sorted(operators)))
        if new := operators - self._announced:
            self._announced |= new
            warnings.warn(
                f"clconv has no kernel for {', '.join(sorted(new))}, so PyTorch runs that on the CPU",
                stacklevel=2,
            )

    def found(self, key: Hashable, graphs: int) -> Any:
        """The capture for `key`, if it is kept. `graphs` have run in this call so far."""
        with self._lock:
            self._graphs = max(self._graphs, graphs)
            if (found := self.captures.get(key)) is not None:
                self.captures.move_to_end(key)
        return found

    def remember(self, key: Hashable, made: object) -> None:
        with self._lock:
            self.captures[key] = made
            if is_full := len(self.captures) > CAPTURES_KEPT * self._graphs:
                self.captures.popitem(last=False)
        if is_full:
            warnings.warn(
                f"this module has been captured more than {CAPTURES_KEPT} times, which is slow; each "
                "new input shape, and each change to a module's attributes, needs a capture of its own",
                stacklevel=2,
            )


@dataclass
class ModuleCall:
    """A call that is under way, in which all work belongs on the runner's device."""

    runner: Runner
    #: Whether results stay on the device.
    is_resident: bool
    #: Whether it runs as several graphs, with Python between them.
    is_broken: bool = False
    graphs: int = 0


class _Thread(threading.local):
    call: ModuleCall | None = None


current = _Thread()


@contextmanager
def within(call: ModuleCall) -> Iterator[None]:
    outer, current.call = current.call, call
    try:
        yield
    finally:
        current.call = outer
