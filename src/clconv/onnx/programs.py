"""Finds the program for a feed.

The first set of shapes gets a `Program` of its own, and so does one that recurs. The others share a resizable program.
A model that has to be cut runs in segments.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..core.layout import Array
from ..graph import Graph, Program
from ..graph.options import Options, memory_order
from ..planning.tuner import Progress
from ..runtime.fifo_cache import FifoCache
from ..runtime.tensor import Tensor
from .dataflow import LARGEST_SETTING
from .free_axes import FreeAxes, Shapes, Sized
from .model import Model
from .random_keys import RandomKeys
from .runner import SegmentedProgram
from .segments import Engine
from .translation import Translator

#: Once the integers that decide shapes have had more values than this, they become symbols.
_MOST_SETTINGS = 8
_KINDS_KEPT = 32


class _NeedsSegmentsError(Exception):
    """One fixed program will not do."""


class Programs:
    """All that a session has compiled. Threads may share it, and it cannot be pickled."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._engine = (
            model,
            Engine(options.program_cache(), model.opset, RandomKeys(model.body)),
        )
        #: Both are by the names of the outputs and those of the inputs.
        self._segmented: dict[Hashable, SegmentedProgram] = {}
        self._settings_seen: dict[Hashable, set[tuple[bytes, ...]]] = defaultdict(set)
        #: By all that a program depends on, but for the inputs' lengths.
        self._free_axes: FifoCache[Hashable, FreeAxes] = FifoCache(_KINDS_KEPT)

    def own(
        self, names: tuple[str, ...], feed: Mapping[str, Tensor | Array]
    ) -> tuple[Program | SegmentedProgram, list[Tensor | Array]]:
        """`prepared`, as it will be once the feed's shapes recur."""
        program, inputs = self.prepared(names, feed, recurs=True)
        assert not isinstance(program, Sized)
        return program, inputs

    def prepared(
        self, names: tuple[str, ...], feed: Mapping[str, Tensor | Array], *, recurs: bool = False
    ) -> tuple[Program | Sized | SegmentedProgram, list[Tensor | Array]]:
        """The program for these outputs and this kind of feed, and its inputs."""
        model, (cache, _, keys) = self._model, self._engine
        if self._segmented and (segmented := self._segmented.get((names, *feed))):
            return segmented, list(feed.values())
        settings = {
            name: np.array(feed[name], model.inputs[name].dtype)
            for name in model.settings
            if name in feed and feed[name].size <= LARGEST_SETTING
        }
        forms = {name: (array.ndim, array.dtype, memory_order(array)) for name, array in feed.items()}
        shapes = tuple([array.shape for array in feed.values()])

        def build(g: Graph, shapes: Shapes) -> None:
            seen = self._settings_seen[names, *feed]
            seen.add(tuple(array.tobytes() for array in settings.values() if array.dtype.kind == "i"))
            if len(seen) > _MOST_SETTINGS:
                raise _NeedsSegmentsError
            given = {
                name: g.cast(g.input(shape, dtype, order), model.inputs[name].dtype)
                for (name, (_, dtype, order)), shape in zip(forms.items(), shapes, strict=True)
            }
            table = g.input(keys.shape, np.uint32) if keys else None
            values: dict[str, Any] = {**model.body.constants, **given, **settings}
            rest = Translator(g, model.opset, lambda node: keys.of(node, table)).add(model.body.nodes, values)
            if not rest.missing.isdisjoint(names):
                raise _NeedsSegmentsError
            for name in names:
                g.output(values[name])

        kind = names, *forms.items(), *((array.shape, array.tobytes()) for array in settings.values())
        program: Program | Sized | None = cache.found((kind, shapes))
        if program is None and (free_axes := self._free_axes.get(kind)):
            program = free_axes.sized(shapes, build, recurs=recurs)
        if program is None:
            try:
                program = cache.program((kind, shapes), partial(build, shapes=shapes))
            except _NeedsSegmentsError:
                segmented = SegmentedProgram(self._engine, model, names, feed)
                return self._segmented.setdefault((names, *feed), segmented), list(feed.values())
            if kind not in self._free_axes:
                self._free_axes.remember(kind, FreeAxes(cache, [model.inputs[name] for name in feed], shapes))
        return program, [*feed.values(), *([keys.draw()] if keys else [])]

    def tune(
        self, feed: Mapping[str, Tensor | Array], budget: float, limit: int | None, progress: Progress | None
    ) -> None:
        program, inputs = self.own(self._model.body.outputs, feed)
        try:
            layers = program if isinstance(program, Program) else program.problems(inputs)
            self._engine.cache.tune(layers, budget=budget, limit=limit, progress=progress)
        finally:
            self._segmented = {}
            self._free_axes.forget_all()
