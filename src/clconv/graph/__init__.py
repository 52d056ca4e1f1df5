"""Internal: the graph engine, which every front end translates into. See docs/graph-engine.md.

cache = ProgramCache(device)                   # one for each model

def build(g: Graph) -> None:                   # runs once for each key
    x = g.input(shape, np.float32)
    g.output(g.apply("relu", g.conv(x, weight, bias)))

[y] = cache.program(shape, build).run([x])
"""

from .builder import Graph
from .ir import Op, Target, Value
from .profiling import LayerTime
from .program import Program
from .program_cache import ProgramCache

__all__ = ["Graph", "LayerTime", "Op", "Program", "ProgramCache", "Target", "Value"]
