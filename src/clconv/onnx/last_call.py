"""Recognises a call of `InferenceSession.run` that is like an earlier one, and so needs neither checks nor a search."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from ..core.layout import Array
from ..graph import Program


class LastCall:
    """`feed` is the checked one, in the program's order. The values of its `settings` must repeat too."""

    def __init__(
        self, program: Program, output_names: Any, feed: Mapping[str, Any], settings: Collection[str]
    ) -> None:
        self._run = program.run_staged
        self._output_names = output_names.copy() if type(output_names) is list else output_names
        self._forms = [(name, x.shape, x.strides, x.dtype) for name, x in feed.items()]
        self._settings = [(name, x.tobytes()) for name, x in feed.items() if name in settings]

    @classmethod
    def of(
        cls, program: Program, output_names: Any, feed: Mapping[str, Any], settings: Collection[str]
    ) -> Self | None:
        """None if the program also takes random keys, or if the names came in something that is hard to compare."""
        is_plain = output_names is None or type(output_names) in (list, tuple)
        return (
            cls(program, output_names, feed, settings)
            if is_plain and len(program.inputs) == len(feed)
            else None
        )

    def outputs(self, output_names: Any, feed: Any) -> list[Array] | None:
        """Runs the program, or gives None if the call differs."""
        if type(output_names) is not type(self._output_names) or output_names != self._output_names:
            return None
        if type(feed) is not dict or len(feed) != len(self._forms):
            return None
        inputs = []
        for name, shape, strides, dtype in self._forms:
            x = feed.get(name)
            if type(x) is not np.ndarray or x.shape != shape or x.strides != strides or x.dtype != dtype:
                return None
            inputs.append(x)
        for name, value in self._settings:
            if feed[name].tobytes() != value:
                return None
        return self._run(inputs)
