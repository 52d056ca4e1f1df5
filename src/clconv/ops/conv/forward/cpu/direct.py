"""The register-blocked direct kernel, for any convolution."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .....core import source
from .....core.access import WIDTHS
from .....core.capabilities import Capabilities
from .....core.layout import Layout, ceil_div, round_up
from .....core.problem import Candidate
from .....core.recipe import Arguments, Packed, Recipe, ints, longs
from ....common.cpu.caches import OWN_CACHE, missed
from ....common.cpu.workers import refusal_of
from ...packing import packed_weights
from ...params import Count, compiled_in, pixel_stride
from ...problem import MAX_AXIS, ConvProblem
from .boxes import Box, boxes_of, even_part, whole_output
from .costs import CpuAlgorithm, Work
from .stage import count_copies, window_of
from .workers import LONGEST_PLAIN_SUM, acc_bytes, calls_function, count_stores, lanes_of, worker_recipe

_MAX_BOX_PIXELS = 512
_TASKS_PER_CORE = 8
_PACKED_STEPS = 16
#: The multiply-adds that take as long as staging one value.
_COPY_PRODUCTS = 8
#: A pixel's input of more than the first size is taken in slices of at most the second, for so many blocks at once.
_UNSLICED_BYTES, _SLICE_BYTES, _SLICED_BLOCKS = 8192, 3072, 4

#: (pixels, vectors) for each number of registers. More than twelve pixels' addresses do not fit in registers.
_REGISTER_BLOCKS = {
    16: ((6, 2), (4, 3), (5, 2), (10, 1)),
    32: ((6, 4), (8, 3), (7, 3), (12, 2), (7, 2), (12, 1)),
}
#: For a handful of pixels, as in `linear` on one row.
_BLOCKS_FOR_FEW_PIXELS = (1, 8), (2, 4), (3, 3)


class Blocking(NamedTuple):
    #: The accumulators in registers are `pixels` by `vectors`.
    pixels: int
    vectors: int
    #: Whether a vector runs along K, with partial sums of one channel, and not across output channels.
    along_k: bool
    staged: bool


class Direct(CpuAlgorithm[Blocking]):
    name = "direct"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> list[Candidate[Blocking]]:
        return self.shortlist(problem, device, _blockings(problem, device), 4)

    def allows(self, problem: ConvProblem, device: Capabilities, parameters: Blocking) -> bool:
        return parameters in _blockings(problem, device)

    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: Blocking) -> "Schedule":
        return Schedule(flattened(problem), device, parameters)


class Schedule:
    """How one blocking cuts one problem into tasks."""

    def __init__(self, problem: ConvProblem, device: Capabilities, blocking: Blocking) -> None:
        self.problem, self.device, self.blocking = problem, device, blocking
        lanes, itemsize = lanes_of(problem, device), acc_bytes(problem)
        self.step = lanes if blocking.along_k else 1
        self.block = blocking.vectors * lanes // self.step
        self.blocks = ceil_div(problem.out_channels, self.block)

        # A box's input should stay in the core's cache, but each box reads all the weights once more.
        pixel_bytes = problem.in_channels * itemsize * math.prod(map(min, problem.stride, problem.taps))
        wanted_tasks = _TASKS_PER_CORE * device.compute_units
        pixels = min(
            _MAX_BOX_PIXELS, max(OWN_CACHE // 4 // pixel_bytes, min(128, 4 * OWN_CACHE // pixel_bytes))
        )
        pixels = min(pixels, max(problem.pixels * problem.groups * self.blocks // wanted_tasks, 48))
        self.whole = whole_output(problem)
        self.box = min(boxes_of(self.whole, max(pixels, blocking.pixels), blocking.pixels), key=self._effort)
        self.boxes = self.box.count_in(self.whole)
        self.parts = self.boxes * problem.groups
        self.window = window_of(problem, self.box)

        if blocking.staged:
            taps_adjoin = self.window.columns.tap_step == 1
        else:
            taps_adjoin = problem.dilation[-1] * problem.input.strides[-1] == problem.in_channels
        self.runs_w = 1 if taps_adjoin else problem.taps[-1]
        self.run = problem.in_channels * problem.taps[-1] // self.runs_w
        self.runs = problem.tap_lines * self.runs_w
        self.steps = self.runs * ceil_div(self.run, self.step)
        self.panel_bytes = self.steps * self.step * self.block * itemsize
        self.slices = self._slices()
        cached_blocks = _SLICED_BLOCKS if self.slices > 1 else OWN_CACHE // 4 // self.panel_bytes
        most_blocks = min(cached_blocks, self.parts * self.blocks // wanted_tasks)
        self.chunk = even_part(self.blocks, most_blocks)
        self.tasks = self.parts * ceil_div(self.blocks, self.chunk)

    def _slices(self) -> int:
        """The slices of K. One will do for a few pixels, whose weights are read only once."""
        problem, (pixels, _, along_k, staged) = self.problem, self.blocking
        nbytes = self.steps * acc_bytes(problem)
        is_long = nbytes > _UNSLICED_BYTES and self.steps <= LONGEST_PLAIN_SUM
        if not is_long or max(problem.taps) > 1 or along_k or staged or pixels < 4:
            return 1
        least = ceil_div(nbytes, _SLICE_BYTES)
        return next((n for n in range(least, 3 * least) if self.steps % (4 * n) == 0), 1)

    def _effort(self, box: Box) -> float:
        """What boxes of this shape take, in the time of one output pixel. In a volume their halo counts too."""
        problem, pixels = self.problem, round_up(box.pixels, self.blocking.pixels) + 1
        if problem.rank == 2:
            return box.count_in(self.whole) * pixels
        copies = box.images * window_of(problem, box).pixels * _COPY_PRODUCTS
        return box.count_in(self.whole) * (pixels + copies / (math.prod(problem.taps) * problem.out_channels))

    def recipe(self) -> Recipe:
        problem, blocking = self.problem, self.blocking
        is_long = self.steps > LONGEST_PLAIN_SUM
        constants = source.defines(
            PIXELS=blocking.pixels, VECTORS=blocking.vectors, ALONG_K=blocking.along_k,
            IS_STAGED=blocking.staged, RUNS_W=self.runs_w, MAX_BOX_PIXELS=_MAX_BOX_PIXELS,
            ODD_STEPS="(RUN / STEP % 4)" if self.run // self.step % 4 else 0,
            ODD_VALUES=self.run % self.step, HAS_BLOCKS=self.blocks > 1,
            SUM_STEPS=round_up(math.isqrt(self.steps), 1024) if is_long else 0, PAIR_LANES=self._pair_lanes(),
            IS_SLICED=self.slices > 1,
        )  # fmt: skip
        # Without staging, the macros come from a box of one pixel, so that the source does not depend on the image's
        # size.
        window = self.window if blocking.staged else window_of(problem, Box(1, 1, 1, 1))
        text = window.source("IN_C") + constants + source.include(__file__, "direct.cl")
        image_pitch = window.pixels * problem.in_channels
        pitches = longs(image_pitch, *window.pitches(problem.in_channels))
        slab = self.box.images * image_pitch if blocking.staged else 0
        if self.slices > 1:
            slab = self.chunk * self.block * round_up(self.box.pixels, blocking.pixels)
        weights = packed_panels(problem, self.device, self.block, self.run, self.step)
        arguments: Arguments = *ints(*self.box), weights, *ints(self.chunk, self.slices), *pitches
        return worker_recipe(problem, self.device, text, self.tasks, slab, *arguments, counts=self._counts())

    def _counts(self) -> dict[str, Count]:
        problem, blocking, lanes = self.problem, self.blocking, lanes_of(self.problem, self.device)
        # Where whole vectors come before a ragged one, its length need not be known.
        is_any_count = problem.out_channels > lanes and problem.out_channels % lanes
        counts = {
            "IN_C": Count(problem.in_channels, lanes if blocking.staged else 1),
            "OUT_C": Count(problem.out_channels, 0 if blocking.along_k else 1 if is_any_count else lanes),
        }
        # Staging a few channels, or those of another layout, gains by constants.
        is_special = blocking.staged and (problem.in_channels < lanes or problem.input.strides[1] != 1)
        return compiled_in(counts) if is_special else counts

    def _pair_lanes(self) -> int:
        """OpenCL's widest vector holds two registers, except with AVX-512."""
        lanes = 2 * lanes_of(self.problem, self.device)
        pays = self.blocking.pixels > 1 and not self.blocking.along_k and calls_function(self.problem)
        return lanes if pays and lanes <= max(WIDTHS) and self.problem.output.strides[1] == 1 else 0

    def work(self) -> Work:
        problem, device, box = self.problem, self.device, self.box
        pixels, vectors, along_k, staged = self.blocking
        whole, rest = divmod(problem.pixels, box.pixels)
        tiles = (whole * ceil_div(box.pixels, pixels) + ceil_div(rest, pixels)) * problem.groups * self.blocks
        steps, weight_bytes = tiles * self.steps, problem.groups * self.blocks * self.panel_bytes
        footprint = problem.least_bytes - problem.weight.nbytes + weight_bytes
        rereads = (self.boxes - 1) * weight_bytes * missed(weight_bytes, OWN_CACHE)
        work = Work(self.tasks, footprint + rereads, footprint)
        work.add(
            multiply_add=steps * pixels * vectors, load=steps * (pixels + vectors),
            stall=steps * max(0, 10 - pixels * vectors, pixels + vectors - pixels * vectors),
            loop=tiles * (self.runs + 1), pixel=problem.pixels * problem.groups,
            spilled_address=tiles * self.runs * max(0, pixels - 8),
        )  # fmt: skip
        if along_k:
            ragged = tiles * self.runs * pixels * (self.run % self.step)
            work.add(unaligned_load=steps * pixels, scalar_copy=ragged, shuffle=6 * problem.output.size)
            work.add(scalar_store=problem.output.size)
        else:
            work.add(**count_stores(problem, device, problem.out_channels))
        window_bytes = box.images * self.window.pixels * problem.in_channels * acc_bytes(problem)
        work.add(spilled_byte=self.tasks * window_bytes * missed(window_bytes, OWN_CACHE))
        if staged:
            # Workers that share a box each stage it.
            stagings = min(
                self.tasks, self.parts + device.compute_units - math.gcd(self.parts, device.compute_units)
            )
            rows = stagings * box.images * self.window.lines
            work.add(**count_copies(problem, device, rows, self.window.columns, problem.in_channels))
        return work


def packed_panels(problem: ConvProblem, device: Capabilities, block: int, run: int, step: int) -> Packed:
    """The weights in the order of `direct_pack.cl`."""
    runs = problem.groups * ceil_div(problem.out_channels, block) * problem.gemm_k // run
    steps = ceil_div(run, step)
    nbytes, tasks = runs * steps * step * block * acc_bytes(problem), runs * ceil_div(steps, _PACKED_STEPS)
    packer = source.include(__file__, "direct_pack.cl")
    return packed_weights(problem, device, packer, nbytes, tasks, *ints(block, run, step, _PACKED_STEPS))


def _blockings(problem: ConvProblem, device: Capabilities) -> Iterator[Blocking]:
    lanes, channels = lanes_of(problem, device), problem.out_channels
    shapes = _REGISTER_BLOCKS[32 if device.vector_registers >= 32 else 16]
    few = [
        (p, min(v, ceil_div(channels, lanes))) for p, v in _BLOCKS_FOR_FEW_PIXELS if problem.pixels <= 3 * p
    ]
    for staged in (False, True) if _can_read_in_place(problem) else (True,):
        for pixels, vectors in dict.fromkeys((*shapes, *few)):
            if (vectors - 1) * lanes < channels:
                yield Blocking(pixels, vectors, False, staged)
        if channels < 2 * lanes and problem.in_channels * problem.taps[-1] >= lanes:
            vectors = even_part(channels, max(v for _, v in shapes))
            yield Blocking(
                min(problem.pixels, 8, max(p for p, v in shapes if v >= vectors)), vectors, True, staged
            )


def _can_read_in_place(problem: ConvProblem) -> bool:
    return (
        problem.input.strides[1] == 1
        and not problem.is_padded
        and problem.dtype.itemsize == acc_bytes(problem)
    )


def flattened(problem: ConvProblem) -> ConvProblem:
    """A pointwise convolution with all its pixels in one row, or else each image's, if the strides allow."""
    if max(*problem.taps, *problem.stride) > 1 or problem.is_padded:
        return problem
    layouts = {n: z for n in ("input", "output", "residual") if (z := getattr(problem, n))}
    for images in problem.batch, 1:
        pixels = images * math.prod(problem.out_size)
        steps = {name: pixel_stride(z._replace(shape=(images, *z.shape[1:]))) for name, z in layouts.items()}
        if pixels <= MAX_AXIS and None not in steps.values():
            rows = {
                name: _as_row(z, problem.batch // images, pixels, steps[name] or 0)
                for name, z in layouts.items()
            }
            return replace(problem, input=rows["input"], output=rows["output"], residual=rows.get("residual"))
    return problem


def _as_row(layout: Layout, batch: int, pixels: int, step: int) -> Layout:
    outer = len(layout.shape) - 3
    return layout._replace(
        shape=(batch, layout.shape[1], *[1] * outer, pixels),
        strides=(*layout.strides[:2], *[pixels * step] * outer, step),
    )
