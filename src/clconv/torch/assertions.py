"""Device-side assertions, such as that an index is in range. As on CUDA, one fails when results are next read.

A device has one status word, which holds the code of an assertion that has failed. A program with assertions takes the
word and gives the next, so the host need not wait for any.
"""

import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..graph import Graph, Program, Value
from ..runtime.device import Device
from ..runtime.tensor import Tensor, allocate, upload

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


#: Each device's status word, if a program with assertions has run since the word was last read.
_words: dict[Device, Tensor] = {}
_lock = threading.RLock()


def run_with_status(program: Program, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """Runs a program whose last input and output, which these lists lack, are the status word."""
    device, word = program.device, allocate(program.device, program.outputs[-1])
    with _lock:
        program.run_into([*inputs, _words.get(device, _clear_word(device))], [*outputs, word])
        _words[device] = word


def check_assertions(device: Device) -> None:
    """Waits for the assertions that have not been checked, and raises if one has failed."""
    if device in _words:
        with _lock:
            word = _words.pop(device, None)
        if word is not None and (code := int(word.numpy())):
            kind, arguments = _errors[code - 1]
            raise kind(*arguments)


@cache
def _clear_word(device: Device) -> Tensor:
    return upload(np.zeros((), np.int32), device)
