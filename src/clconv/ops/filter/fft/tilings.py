"""The lengths that the transforms take, their passes, and the cost model that picks a tiling."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ....core.capabilities import Capabilities
from ....core.layout import Array, DType
from ....core.problem import Candidate
from ...common.cpu.caches import CACHE_SHARE, FIRST_CACHE, OWN_CACHE, SHARED_CACHE
from .. import elements
from .geometry import RANK, Geometry, Span, Tiling

#: Heights and widths are multiples of this, and so of any vector's lanes.
UNIT = 16
_LONGEST = 8192
_LENGTHS = sorted(
    length for odd in (1, 3, 5, 9) for twos in range(10) if (length := odd * UNIT << twos) <= _LONGEST
)
_SHORT_DEPTHS = 4, 8, 12, 24, 40
#: The most elements of a transform.
_LARGEST = 2**25
_CANDIDATES = 6

#: What a pass costs for each element: a CPU's cycles for a vector, and a GPU's instructions.
_PASS_COSTS: dict[str, dict[int, float]] = {
    "cpu": {3: 2.6, 4: 2.7, 5: 3.6, 8: 3.6},
    "gpu": {2: 22, 3: 21, 4: 20, 5: 23, 6: 22, 8: 22, 10: 25, 12: 25, 16: 25},
}
#: A GPU's work-group takes about this many bytes of lines, and so several fit a core.
_GROUP_BYTES = 32 * 1024
_LAUNCH_SECONDS = 1e-5


class Lines(NamedTuple):
    """What a GPU's work-group takes."""

    number: int
    threads: int


@cache
def radices_of(length: int, kind: str) -> tuple[int, ...]:
    """The cheapest passes. The last is a power of two from 4 on."""
    costs = _PASS_COSTS[kind]

    def splits(rest: int, least: int) -> list[tuple[int, ...]]:
        fitting = [radix for radix in costs if radix >= least and rest % radix == 0]
        return [()] if rest == 1 else [(r, *tail) for r in fitting for tail in splits(rest // r, r)]

    lasts = [radix for radix in (16, 8, 4) if radix in costs and length % radix == 0]
    found = [(*front, last) for last in lasts for front in splits(length // last, 2)]
    return min(found, key=lambda radices: sum(map(costs.__getitem__, radices)), default=())


def slowdown(dtype: DType, device: Capabilities) -> float:
    """How many times as long a transform takes in `dtype` as in float32."""
    if dtype.itemsize == 4:
        return 1.0
    return 2.0 if device.kind == "cpu" or device.architecture.has_fast_float64 else 12.0


def cpu_lanes(device: Capabilities, dtype: DType) -> int:
    return max(elements.lanes(device, dtype), 4)


def lines_of(length: int, neighbours: int, dtype: DType, device: Capabilities) -> Lines:
    """The number is a power of two that divides `neighbours`, or 0 if not even one line fits local memory."""
    radices = radices_of(length, "gpu")
    line_bytes = 2 * dtype.itemsize * length
    count = min(neighbours & -neighbours, 1 << max(_GROUP_BYTES // line_bytes, 1).bit_length() - 1, 32)
    while count and count * (line_bytes + line_bytes // radices[-1]) > device.usable_local_bytes:
        count //= 2
    butterflies = count * length // max(radices)
    rounds = -(-butterflies // min(device.max_group, 256)) or 1
    return Lines(count, min(-(-butterflies // (32 * rounds)) * 32, device.max_group))


@lru_cache(maxsize=64)
def tilings(
    geometry: Geometry, dtype: DType, widest: DType, device: Capabilities
) -> tuple[Candidate[Tiling], ...]:
    """The best few for transforms in `dtype`, of those that `widest` can run too. Too large a window has none."""
    lengths = [
        length for length in _LENGTHS if device.kind == "cpu" or lines_of(length, 1, widest, device).number
    ]
    z, y, x = geometry.spans
    if geometry.rank == 1:
        widths = [length for length in lengths if length.bit_count() == 1]
        folded = {h * w: (1, h, w) for w in widths[::-1] for h in lengths if w <= 2 * h <= 8 * w}
        sizes = np.array([folded[size] for size in _useful(x, sorted(folded))]).reshape(-1, RANK)
        along = np.stack([*np.ones((2, len(sizes)), np.int64), sizes.prod(axis=1)], axis=1)
    else:
        depths = [1] if geometry.rank == 2 else _useful(z, sorted([*_SHORT_DEPTHS, *lengths]))
        grid = np.meshgrid(depths, _useful(y, lengths), _useful(x, lengths), indexing="ij")
        along = sizes = np.stack(grid, axis=-1).reshape(-1, RANK)
    points = sizes.prod(axis=1)
    room = device.max_buffer // (2 * widest.itemsize * max(geometry.weight_sets, 2))
    if not (fits := points <= min(_LARGEST, room)).any():
        return ()
    outputs, window = np.array([(span.outputs, span.window) for span in geometry.spans]).T
    tiles = (-(-outputs // (along - window + 1))).prod(axis=1)
    pairs = geometry.items * (tiles if geometry.parts else -(-tiles // 2))
    estimate = _cpu_seconds if device.kind == "cpu" else _gpu_seconds
    seconds = np.where(fits, estimate(geometry, sizes, pairs, dtype, device), math.inf)
    best = np.argsort(seconds, kind="stable")[: min(_CANDIDATES, int(fits.sum()))]
    return tuple(Candidate(Tiling(*sizes[index].tolist()), float(seconds[index])) for index in best)


def _useful(span: Span, lengths: list[int]) -> list[int]:
    """Those of the rising lengths that need fewer tiles than any shorter one, and that are not nearly all halo."""
    least = min(span.window + span.window // 8, span.extended)
    shortest = {-(-span.outputs // (n - span.window + 1)): n for n in lengths[::-1] if n >= least}
    return sorted(shortest.values())


def _pass_costs(sizes: Array, kind: str) -> Array:
    """That of all the passes, for each of the lengths."""
    lengths, places = np.unique(sizes, return_inverse=True)
    costs = [
        sum(_PASS_COSTS[kind][radix] for radix in radices_of(length, kind)) for length in lengths.tolist()
    ]
    return np.array(costs)[places].reshape(sizes.shape)


def _cpu_seconds(geometry: Geometry, sizes: Array, pairs: Array, dtype: DType, device: Capabilities) -> Array:
    lanes, points = cpu_lanes(device, dtype), sizes.prod(axis=1)
    line_bytes, tile_bytes = 2 * dtype.itemsize * lanes * sizes, 2 * dtype.itemsize * points
    plane_bytes = tile_bytes / sizes[:, 0]
    passes = _pass_costs(sizes, "cpu") * (1 + 0.5 * line_bytes / (line_bytes + 2 * FIRST_CACHE))
    # Each cache that a plane or the whole tile outgrows costs up to so many cycles.
    levels = (10, plane_bytes, OWN_CACHE), (40, plane_bytes, 2 * CACHE_SHARE), (25, tile_bytes, SHARED_CACHE)
    misses = sum(cycles * nbytes / (nbytes + cache) for cycles, nbytes, cache in levels)
    # Each row of a tile, and each line of a transform, has a cost of its own.
    starts = 120 * lanes / sizes[:, 2] + (60 / sizes * (sizes > 1)).sum(axis=1)
    cycles = points / lanes * (2 * passes.sum(axis=1) + 30 + 8 * (geometry.rank == 1) + misses + starts)
    rounds = -(-pairs // device.compute_units) + 0.45 * -(-geometry.weight_sets // device.compute_units)
    seconds: Array = cycles * rounds / device.clock_hz + 2 * _LAUNCH_SECONDS
    return seconds


def _gpu_seconds(geometry: Geometry, sizes: Array, pairs: Array, dtype: DType, device: Capabilities) -> Array:
    rank, element = max(geometry.rank, 2), 2 * dtype.itemsize
    points = sizes.prod(axis=1) * (pairs + 0.5 * geometry.weight_sets)
    instructions = (2 * _pass_costs(sizes, "gpu").sum(axis=1) + 60) * slowdown(dtype, device)
    # A long column leaves a work-group few neighbours, and so it reads only part of each sector.
    columns = 2 ** np.floor(np.log2(np.maximum(_GROUP_BYTES / (element * sizes[:, :2]), 1)))
    waste = (np.sqrt(np.maximum(128 / element / columns, 1)) * (sizes[:, :2] > 1)).sum(axis=1)
    traffic = element * (2 + 4 * waste)
    each = 0.5 * instructions / device.fma_rate + 0.3 * traffic / device.memory_rate
    seconds: Array = points * each + rank * _LAUNCH_SECONDS
    return seconds
