"""What the separable filters of CPUs share: vectors along a row, and strips of columns that stay in cache."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from .....core.capabilities import Capabilities
from .....core.element_types import FLOAT32
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Argument, Launch, Recipe, Scratch, ints, longs
from ... import elements
from ..passes import LAUNCH_SECONDS, Sweep
from ..problem import PlaneProblem

#: The most vectors that a kernel handles at once. Rows in scratch memory are padded to a multiple of it.
_BLOCK_VECTORS = 12
#: float32 sums of up to this many terms stay well within 1e-5.
SHORT_SUM = 160
_MAX_SCRATCH_BYTES = 2**28
#: Positions within a slot are 32 bits wide.
_MAX_SLOT = 2**30
#: Starting a row of a strip takes about as long as this many vector operations.
ROW_OVERHEAD = 250

_KEPT_AS_SUMS = """typedef acc_t kept_t;
typedef vec kept;
#define keep load
#define keep1 load1
#define as_sum(v) (v)
"""
_KEPT_AS_SHORTS = """typedef short kept_t;
typedef short{n} kept;
#define keep(p) convert_short{n}(get(p))
#define keep1(p) ((short)*(p))
#define as_sum convert_float{n}
"""


class StripSize(NamedTuple):
    #: The cache that a strip's ring of rows may fill.
    cache_kib: int
    #: Whether both axes share a sweep.
    fused: bool


class Tiling(NamedTuple):
    strip: int
    band: int
    pitch: int
    tasks: int


class Strips(Algorithm[PlaneProblem, StripSize]):
    fusions: ClassVar[tuple[bool, ...]]

    @abstractmethod
    def _whole(self, problem: PlaneProblem) -> Sweep: ...

    @abstractmethod
    def _operations(self, sweep: Sweep) -> tuple[float, float, float]:
        """Vector operations for each element loaded, for each filtered across, and for each output."""

    @abstractmethod
    def _launch(self, sweep: Sweep, device: Capabilities, tiling: Tiling) -> Launch: ...

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if device.kind != "cpu":
            return "is in this form for CPUs"
        if (problem.x.size + 1) * problem.channels * 16 > _MAX_SLOT:
            return f"cannot hold {problem.x.size} pixels of {problem.channels} channels"
        return None

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[StripSize]]:
        whole = self._whole(problem)
        for fused in self.fusions:
            for cache_kib, penalty in ((128, 1.0), (256, 1.03), (768, 1.2)):
                size = StripSize(cache_kib, fused)
                sweeps = (whole,) if fused else whole.by_axis()
                yield Candidate(size, penalty * sum(self._seconds(s, device, size) for s in sweeps))

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: StripSize) -> Recipe:
        whole = self._whole(problem)
        sweeps = (whole,) if parameters.fused else whole.by_axis()
        return Recipe(tuple(self._launch(s, device, _tiling(s, device, parameters)) for s in sweeps))

    def _seconds(self, sweep: Sweep, device: Capabilities, size: StripSize) -> float:
        tiling, width = _tiling(sweep, device, size), elements.lanes(device, sweep.summed)
        loading, across, down = self._operations(sweep)
        vectors, halo = tiling.pitch / width, (sweep.x.size - 1) * sweep.problem.channels / width
        row = ROW_OVERHEAD + (vectors + halo) * loading + vectors * across
        task = (tiling.band + sweep.y.size - 1) * row + tiling.band * vectors * down
        rounds = ceil_div(tiling.tasks, device.compute_units)
        return rounds * task / (2 * device.clock_hz) + sweep.memory_seconds(device) + LAUNCH_SECONDS


def keeps_shorts(sweep: Sweep) -> bool:
    """Whether a box's sums across, and their differences, fit 16 bits."""
    is_small = sweep.input.dtype.itemsize == 1 and sweep.x.size <= 128 and sweep.summed == FLOAT32
    return sweep.only_adds and sweep.problem.exact and is_small


def _tiling(sweep: Sweep, device: Capabilities, size: StripSize) -> Tiling:
    planes, height, width, channels = sweep.input.shape
    block = _BLOCK_VECTORS * elements.lanes(device, sweep.summed)
    itemsize = 2 if keeps_shorts(sweep) else sweep.summed.itemsize
    fitting = size.cache_kib * 1024 // itemsize // (sweep.y.size + 4)
    strips = ceil_div(width * channels, max(fitting, block, channels))
    whole_blocks = block // math.gcd(block, channels) if channels <= block else 1
    strip = min(round_up(ceil_div(width, strips), whole_blocks), width)
    columns = planes * ceil_div(width, strip)
    # More bands balance the cores, but each filters the rows above it again.
    units = device.compute_units
    cheap_bands = min(height // (16 * sweep.y.size), ceil_div(8 * units, columns))
    bands = round_up(cheap_bands, units) if cheap_bands > 1 else ceil_div(units, columns)
    band = round_up(ceil_div(height, bands), 4)
    # An odd number of cache lines keeps the ring's rows out of each other's sets.
    cache_line = 64 // itemsize
    pitch = (ceil_div(round_up(strip * channels, block), cache_line) | 1) * cache_line
    return Tiling(strip, band, pitch, columns * ceil_div(height, band))


def padded_line(sweep: Sweep, tiling: Tiling) -> int:
    return tiling.pitch + round_up((sweep.x.size - 1) * sweep.problem.channels, 16) + 32


def strip_launch(
    kernel: str, sweep: Sweep, device: Capabilities, tiling: Tiling, slot: int, front: str, *rest: Argument
) -> Launch:
    slot_bytes = slot * sweep.summed.itemsize
    workers = min(tiling.tasks, 8 * device.compute_units, max(_MAX_SCRATCH_BYTES // slot_bytes, 1))
    scratch = Scratch(f"slots of {workers} by {slot_bytes}", workers * slot_bytes)
    width = elements.lanes(device, sweep.summed)
    kept = _KEPT_AS_SUMS
    if keeps_shorts(sweep):
        width = min(2 * width, 16)
        kept = _KEPT_AS_SHORTS.format(n=width)
    front = elements.cpu_kernel(device) + kept + front
    text = sweep.source(f"cpu/{kernel}.cl", device, width=width, front=front)
    arguments = (
        *sweep.arguments(),
        scratch,
        *longs(slot, tiling.band),
        *ints(tiling.strip, tiling.pitch),
        *rest,
    )
    return Launch(text, f"{kernel}_strips", arguments, (workers,), (1,))
