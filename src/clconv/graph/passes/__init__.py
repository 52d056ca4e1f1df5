"""The passes that turn a graph into steps, in the order of `optimise`. They change the graph in place."""

from ..builder import Graph
from .epilogues import fuse_epilogues
from .exactness import mark_exact_nodes
from .loops import fuse_loops
from .precision import round_halves, store_halves, widen_statistics
from .ranges import WeightRanges
from .sinking import sink_views
from .stages import chain_stages
from .tidy import drop_dead_nodes
from .two_pass import expand_exact_moments
from .weights import flatten_channels_last, fold_into_weights, join_shortcuts, spare_weights_from_half


def optimise(graph: Graph, ranges: WeightRanges, *, half: bool, is_exact: bool) -> None:
    """Afterwards each node is a view, a concatenation, or something that can be lowered."""
    drop_dead_nodes(graph)
    sink_views(graph)
    drop_dead_nodes(graph)
    mark_exact_nodes(graph)
    expand_exact_moments(graph, is_exact=is_exact)
    if not is_exact:
        fold_into_weights(graph, ranges, half=half)
    if half:
        spare_weights_from_half(graph, ranges)
    if not is_exact:
        join_shortcuts(graph)
    flatten_channels_last(graph)
    if half:
        store_halves(graph)
    if widen_statistics(graph) or half:
        sink_views(graph)
    drop_dead_nodes(graph)
    fuse_epilogues(graph, is_exact=is_exact)
    round_halves(graph)
    fuse_loops(graph)
    drop_dead_nodes(graph)
    chain_stages(graph)
