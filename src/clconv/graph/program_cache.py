"""One model on one device: its programs, and the memory that they share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable

from ..core.element_types import FLOAT32
from ..core.layout import DType
from ..core.problem import Problem
from ..planning import planner, tuner
from ..runtime.device import DeviceSpec, check_process
from ..runtime.device import device as find_device
from .builder import Graph
from .forms import Forms
from .in_use import InUse
from .lengths import Sizes, Symbols
from .lowering import LoweringContext
from .model_memory import ModelMemory
from .program import Program
from .resizable import ResizableProgram

PROGRAMS_KEPT = 32


class ProgramCache:
    """Compiles a model's programs, usually one for each input shape, and keeps those used most recently.

    Threads may share it. It cannot be pickled: make another.

    Args:
        dtype: the type in which float32 graphs run: float32, or a 16-bit float. Their inputs and outputs keep
            their types.
        allows_tf32: let float32 be multiplied as TF32.
        is_exact: allow only plain sums, and no rewrite that rounds differently.
        algorithm: the algorithm for every layer that it can run.
    """

    def __init__(
        self, device: DeviceSpec = None, *, dtype: DType = FLOAT32, allows_tf32: bool = False,
        is_exact: bool = False, algorithm: str | None = None,
    ) -> None:  # fmt: skip
        self.device = find_device(device)
        self._memory = ModelMemory(self.device)
        self._context = LoweringContext(
            self.device, dtype=dtype, allows_tf32=allows_tf32, is_exact=is_exact, algorithm=algorithm
        )
        self._forms = Forms(self._context)
        #: In LRU order: the most recently used comes last.
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._lock = threading.Lock()
        #: Held while a program is built or resized.
        self.building = threading.RLock()

    def program(self, key: Hashable, build: Callable[[Graph], object]) -> Program:
        """The cached program for `key`. On a miss, `build` describes the graph, which is then compiled.

        The key must cover all that `build` depends on, such as the inputs' shapes.
        """
        if found := self.found(key):
            return found
        with self.building:
            if found := self.found(key):
                return found
            graph = self.graph()
            build(graph)
            program = Program(graph, self._memory, self._context)
            with self._lock:
                self._programs[key] = program
                if len(self._programs) > PROGRAMS_KEPT:
                    self._programs.popitem(last=False)
        return program

    def graph(self, symbols: Symbols | None = None) -> Graph:
        """An empty graph with this model's options."""
        return Graph(is_exact=self._context.target.is_exact, symbols=symbols)

    def compiled(self, graph: Graph) -> Program | ResizableProgram:
        """The program for a graph, which the caller keeps. It is resizable if the graph has symbols."""
        with self.building:
            if graph.symbols:
                return ResizableProgram(graph, self._memory, self._context, self._forms, self.building)
            return Program(graph, self._memory, self._context)

    def carry_over(self, program: ResizableProgram, sizes: Sizes) -> None:
        """Has the programs that are built next keep the kernels that `program` runs at that size, if they are fast."""
        with self.building:
            self._context.chooser.carry_over(program.choices(sizes))

    def found(self, key: Hashable) -> Program | None:
        """The cached program for `key`, if there is one."""
        check_process(self.device)  # after a fork, a lock may be held for ever
        with self._lock:
            if program := self._programs.get(key):
                self._programs.move_to_end(key)
        return program

    def tune(
        self, layers: Program | Iterable[Problem], budget: float | None = tuner.DEFAULT_BUDGET,
        limit: int | None = None, progress: tuner.Progress | None = None,
    ) -> None:  # fmt: skip
        """Tunes a program's layers, and remembers the results on disk. Programs asked for afterwards use them.

        Each distinct layer gets `budget` seconds, for at most `limit` candidates. `progress` counts layers.
        """
        given = layers.problems if isinstance(layers, Program) else layers
        distinct = {problem.tuning_key(): problem for problem in given}.values()
        problems = [problem for problem in distinct if not planner.is_tuned(problem, self.device)]
        try:
            if limit is not None:
                tuner.precompile(problems, self.device, limit)
            for done, problem in enumerate(problems, 1):
                tuner.tune(problem, self.device, budget=budget, limit=limit)
                if progress:
                    progress(done, len(problems))
        finally:
            with self._lock:
                self._programs.clear()
                self._context.in_use = InUse()
                self._forms = Forms(self._context)
