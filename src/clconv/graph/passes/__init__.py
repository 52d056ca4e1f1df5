"""The passes that turn a graph into steps, in the order of `optimise`. They change the graph in place."""

from ..builder import Graph
from .epilogues import fuse_epilogues
from .loops import fuse_loops
from .precision import store_halves
from .sinking import sink_views
from .stages import chain_stages
from .tidy import drop_dead_nodes
from .weights import flatten_channels_last, fold_into_weights, join_shortcuts


def optimise(graph: Graph, *, half: bool) -> None:
    """Afterwards each node is a view, a concatenation, or something that can be lowered."""
    drop_dead_nodes(graph)
    sink_views(graph)
    drop_dead_nodes(graph)
    fold_into_weights(graph)
    join_shortcuts(graph)
    flatten_channels_last(graph)
    if half:
        store_halves(graph)
        sink_views(graph)
    drop_dead_nodes(graph)
    fuse_epilogues(graph)
    fuse_loops(graph)
    drop_dead_nodes(graph)
    chain_stages(graph)
