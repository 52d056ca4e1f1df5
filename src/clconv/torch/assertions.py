"""Device-side assertions, such as that an index is in range. As on CUDA, one fails when results are next read.

A device has one status word, which holds the code of an assertion that has failed. A program with assertions takes the
word and gives the next, so the host need not wait for any.
"""

import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..graph import Graph, Value
from ..runtime.device import Device
from ..runtime.tensor import Tensor, upload

#: The type and the arguments of each error. Its code is its place here, counted from one.
_errors: list[tuple[type[Exception], tuple[object, ...]]] = []


class Assertion(NamedTuple):
    is_valid: Value
    error: Exception


def add_status(g: Graph, assertions: Sequence[Assertion]) -> None:
    """Makes the status word the graph's next input, and its new value the next output."""
    word = g.input((), np.int32)
    for is_valid, error in assertions:
        if (described := (type(error), error.args)) not in _errors:
            _errors.append(described)
        code = np.int32(_errors.index(described) + 1)
        word = g.where(g.reduce("min", is_valid, None, False), word, code)
    g.output(word)


class Status:
    """A device's status word. Hold `lock` from reading `word` until the next one is stored there."""

    def __init__(self, device: Device) -> None:
        self.lock = threading.Lock()
        self.word = self._clear = upload(np.zeros((), np.int32), device)

    def check(self) -> None:
        """Waits for the assertions that have not been checked, and raises if one has failed."""
        if self.word is not self._clear:
            with self.lock:
                word: Tensor = self.word
                self.word = self._clear
            if code := int(word.numpy()):
                kind, arguments = _errors[code - 1]
                raise kind(*arguments)


@cache
def status_of(device: Device) -> Status:
    return Status(device)
