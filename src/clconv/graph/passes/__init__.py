"""The passes that turn a graph into steps, in the order of `optimise`. They change the graph in place."""

from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32
from ...core.layout import DType
from ..builder import Graph
from .alignment import pad_channels
from .attention import fuse_attention
from .common_shapes import share_shapes
from .concatenations import regroup_concatenations
from .epilogues import fuse_epilogues
from .exactness import mark_exact_nodes
from .excitations import fuse_excitations
from .gelu import recognise_gelu
from .group_norms import ungroup_norms
from .loops import fuse_loops
from .patches import widen_patches
from .phases import define_empty_phases
from .precision import round_to_storage, store_in_16_bits, widen_statistics, widen_weight_gradients
from .projections import merge_projections, pass_views_to_attention
from .prologues import fuse_prologues
from .ranges import WeightRanges
from .resizes import split_output_resizes
from .row_gathers import gather_rows
from .scatters import join_scatters
from .separable import merge_separable_layers
from .shuffles import absorb_shuffles
from .sinking import sink_views
from .slices import hoist_slices
from .stages import chain_stages
from .tidy import drop_dead_nodes, merge_reshapes
from .two_pass import expand_exact_moments
from .views import shorten_views
from .weights import (
    absorb_biases,
    flatten_channels_last,
    fold_into_weights,
    join_shortcuts,
    spare_unfit_weights,
)


def optimise(
    graph: Graph, ranges: WeightRanges, device: Capabilities, *, dtype: DType, is_exact: bool
) -> None:
    """Afterwards each node is a view, a concatenation, or something that can be lowered. float32 runs as `dtype`."""
    is_mixed = dtype != FLOAT32
    drop_dead_nodes(graph)
    define_empty_phases(graph)
    join_scatters(graph)
    gather_rows(graph)
    drop_dead_nodes(graph)
    if has_attention := not is_exact and fuse_attention(graph):
        drop_dead_nodes(graph)
        pass_views_to_attention(graph)
        drop_dead_nodes(graph)
    if graph.learned:
        share_shapes(graph)
        drop_dead_nodes(graph)
        widen_weight_gradients(graph)
    shorten_views(graph)
    drop_dead_nodes(graph)
    merge_reshapes(graph)
    sink_views(graph)
    drop_dead_nodes(graph)
    mark_exact_nodes(graph)
    if not is_exact:
        recognise_gelu(graph)
        ungroup_norms(graph)
        drop_dead_nodes(graph)
    expand_exact_moments(graph, is_exact=is_exact)
    if not is_exact:
        fold_into_weights(graph, ranges, run_type=dtype)
        absorb_biases(graph)
    if is_mixed:
        spare_unfit_weights(graph, ranges, dtype)
    if not is_exact:
        join_shortcuts(graph)
    if device.has("mma") and not is_exact:
        merge_separable_layers(graph, ranges, device, dtype)
    hoist_slices(graph)
    if has_attention:
        merge_projections(graph)
    flatten_channels_last(graph)
    if is_mixed:
        store_in_16_bits(graph, dtype)
    if widen_statistics(graph) or is_mixed:
        if graph.learned:  # so that the views of a value share its cast
            drop_dead_nodes(graph)
            share_shapes(graph)
        sink_views(graph)
    drop_dead_nodes(graph)
    _arrange_channels(graph, device, is_exact=is_exact)
    if device.kind == "gpu" and not is_exact:
        fuse_excitations(graph, device)
        drop_dead_nodes(graph)
    split_output_resizes(graph)
    widen_patches(graph)
    fuse_epilogues(graph, device, is_exact=is_exact)
    if device.has("mma") and not is_exact:
        fuse_prologues(graph)
        drop_dead_nodes(graph)
    round_to_storage(graph)
    fuse_loops(graph, device.max_parameters)
    drop_dead_nodes(graph)
    chain_stages(graph, device.max_parameters)


def _arrange_channels(graph: Graph, device: Capabilities, *, is_exact: bool) -> None:
    """Weights of zero would carry a NaN where the direct sum does not, so an exact graph gets none."""
    regroup_concatenations(graph)
    drop_dead_nodes(graph)
    if not is_exact:
        absorb_shuffles(graph, device)
        drop_dead_nodes(graph)
    if not is_exact and device.kind == "gpu":
        pad_channels(graph)
        drop_dead_nodes(graph)
