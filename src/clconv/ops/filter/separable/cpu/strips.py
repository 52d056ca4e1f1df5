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
from ..passes import LAUNCH_SECONDS, Pass
from ..problem import PlaneProblem

#: The most vectors that a kernel handles at once. Rows in scratch memory are padded to a multiple of it.
_BLOCK_VECTORS = 12
#: float32 sums of up to this many terms stay well within 1e-5.
SHORT_SUM = 160
_MAX_SCRATCH_BYTES = 2**28
#: The most elements in a work-item's slot of scratch memory, which is indexed in 32 bits.
_MAX_SLOT = 2**30
#: Starting a row of a strip takes about as long as this many vector operations.
ROW_OVERHEAD = 250

_KEPT_AS_ACCUMULATORS = """typedef acc_t kept_t;
typedef vec kept;
#define keep load
#define keep1 load1
#define as_acc(v) (v)
"""
_KEPT_AS_SHORTS = """typedef short kept_t;
typedef short{n} kept;
#define keep(p) convert_short{n}(get(p))
#define keep1(p) ((short)*(p))
#define as_acc convert_float{n}
"""


class StripSize(NamedTuple):
    #: The cache that a strip's ring buffer of rows may fill.
    cache_kib: int
    #: Whether one pass filters both axes.
    fused: bool


class Tiling(NamedTuple):
    """A task is `strip` pixels wide and `band` rows tall. Its rows lie `pitch` elements apart in scratch memory."""

    strip: int
    band: int
    pitch: int
    tasks: int


class Strips(Algorithm[PlaneProblem, StripSize]):
    """The base of the algorithms on strips.cl. `fusions` lists the values of `StripSize.fused` to try."""

    fusions: ClassVar[tuple[bool, ...]]

    @abstractmethod
    def _whole(self, problem: PlaneProblem) -> Pass: ...

    @abstractmethod
    def _operations(self, pass_: Pass) -> tuple[float, float, float]:
        """Vector operations for each element loaded, for each filtered across, and for each output."""

    @abstractmethod
    def _launch(self, pass_: Pass, device: Capabilities, tiling: Tiling) -> Launch: ...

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
                passes = (whole,) if fused else whole.by_axis()
                yield Candidate(size, penalty * sum(self._seconds(s, device, size) for s in passes))

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: StripSize) -> Recipe:
        whole = self._whole(problem)
        passes = (whole,) if parameters.fused else whole.by_axis()
        return Recipe(tuple(self._launch(s, device, _tiling(s, device, parameters)) for s in passes))

    def _seconds(self, pass_: Pass, device: Capabilities, size: StripSize) -> float:
        tiling, width = _tiling(pass_, device, size), elements.lanes(device, pass_.acc_type)
        loading, across, down = self._operations(pass_)
        vectors, halo = tiling.pitch / width, (pass_.x.size - 1) * pass_.problem.channels / width
        row = ROW_OVERHEAD + (vectors + halo) * loading + vectors * across
        task = (tiling.band + pass_.y.size - 1) * row + tiling.band * vectors * down
        waves = ceil_div(tiling.tasks, device.compute_units)
        return waves * task / (2 * device.clock_hz) + pass_.memory_seconds(device) + LAUNCH_SECONDS


def keeps_shorts(pass_: Pass) -> bool:
    """Whether a box's sums across, and their differences, fit 16 bits."""
    is_small = pass_.input.dtype.itemsize == 1 and pass_.x.size <= 128 and pass_.acc_type == FLOAT32
    return pass_.only_adds and pass_.problem.exact and is_small


def _tiling(pass_: Pass, device: Capabilities, size: StripSize) -> Tiling:
    planes, height, width, channels = pass_.input.shape
    block = _BLOCK_VECTORS * elements.lanes(device, pass_.acc_type)
    itemsize = 2 if keeps_shorts(pass_) else pass_.acc_type.itemsize
    fitting = size.cache_kib * 1024 // itemsize // (pass_.y.size + 4)
    strips = ceil_div(width * channels, max(fitting, block, channels))
    whole_blocks = block // math.gcd(block, channels) if channels <= block else 1
    strip = min(round_up(ceil_div(width, strips), whole_blocks), width)
    columns = planes * ceil_div(width, strip)
    # More bands balance the cores better, but each filters its halo of rows again.
    units = device.compute_units
    cheap_bands = min(height // (16 * pass_.y.size), ceil_div(8 * units, columns))
    bands = round_up(cheap_bands, units) if cheap_bands > 1 else ceil_div(units, columns)
    band = round_up(ceil_div(height, bands), 4)
    # A pitch of an odd number of cache lines avoids conflict misses between the ring's rows.
    cache_line = 64 // itemsize
    pitch = (ceil_div(round_up(strip * channels, block), cache_line) | 1) * cache_line
    return Tiling(strip, band, pitch, columns * ceil_div(height, band))


def padded_line(pass_: Pass, tiling: Tiling) -> int:
    """The elements to reserve for one row of a strip, with its halo and room for vectors that overhang."""
    return tiling.pitch + round_up((pass_.x.size - 1) * pass_.problem.channels, 16) + 32


def strip_launch(
    kernel: str, pass_: Pass, device: Capabilities, tiling: Tiling, slot: int, front: str, *rest: Argument
) -> Launch:
    """Launches cpu/`kernel`.cl. `slot` is a work-item's scratch, in accumulators; `front` precedes the source."""
    slot_bytes = slot * pass_.acc_type.itemsize
    workers = min(tiling.tasks, 8 * device.compute_units, max(_MAX_SCRATCH_BYTES // slot_bytes, 1))
    scratch = Scratch(f"slots of {workers} by {slot_bytes}", workers * slot_bytes)
    width = elements.lanes(device, pass_.acc_type)
    kept = _KEPT_AS_ACCUMULATORS
    if keeps_shorts(pass_):
        width = min(2 * width, 16)
        kept = _KEPT_AS_SHORTS.format(n=width)
    front = elements.cpu_kernel(device) + kept + front
    text = pass_.source(f"cpu/{kernel}.cl", device, width=width, front=front)
    arguments = (
        *pass_.arguments(),
        scratch,
        *longs(slot, tiling.band),
        *ints(tiling.strip, tiling.pitch),
        *rest,
    )
    return Launch(text, f"{kernel}_strips", arguments, (workers,), (1,))
