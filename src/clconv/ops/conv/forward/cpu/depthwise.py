"""Convolution in groups of one or a few input channels, with vectors across the groups."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.problem import Candidate
from .....core.recipe import Arguments, Packed, Recipe, ints, longs
from ....common.cpu.caches import FIRST_CACHE, OWN_CACHE, missed
from ....common.cpu.workers import refusal_of
from ...packing import packed_weights
from ...params import Count, compiled_in
from ...problem import ConvProblem
from .boxes import Box, even_part, whole_output
from .costs import CpuAlgorithm, Work
from .stage import StagedWindow, count_copies, plain_axis, three_windows, window_of
from .workers import LONGEST_PLAIN_SUM, acc_bytes, count_stores, lanes_of, worker_recipe

_MAX_SPAN, _LONGEST_STRIP = 8, 16
_SLICE_CHANNELS = 32
_BOX_PLANES, _BOX_ROWS, _BOX_COLUMNS = 8, 16, 256


class Strip(NamedTuple):
    #: The neighbours in a row whose accumulators are in registers.
    pixels: int
    #: Whether a task takes only a few channels, so that a large filter's window stays in the first cache.
    sliced: bool
    staged: bool


class CpuDepthwise(CpuAlgorithm[Strip]):
    name = "depthwise"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        most = lanes_of(problem, device) // 2 if problem.groups > 1 else 1
        if device.kind == "cpu" and problem.in_channels > most:
            return (
                f"needs groups of at most {most} input channel{'s' * (most > 1)}, not {problem.in_channels}"
            )
        return refusal_of(device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> list[Candidate[Strip]]:
        return self.shortlist(problem, device, _strips(problem, device), 6)

    def allows(self, problem: ConvProblem, device: Capabilities, parameters: Strip) -> bool:
        return parameters in _strips(problem, device)

    def schedule(self, problem: ConvProblem, device: Capabilities, parameters: Strip) -> "Schedule":
        return Schedule(problem, device, parameters)


class Schedule:
    """How one kind of strip cuts one problem into tasks."""

    def __init__(self, problem: ConvProblem, device: Capabilities, strip: Strip) -> None:
        self.problem, self.device, self.strip = problem, device, strip
        self.lanes, self.merged_groups = lanes_of(problem, device), _merged_groups(problem, device)
        self.group_sets = ceil_div(problem.groups, self.merged_groups)
        self.vectors = self.group_sets * ceil_div(problem.out_channels, self.lanes)
        most_sets = (
            _SLICE_CHANNELS // (self.merged_groups * problem.in_channels) if strip.sliced else self.group_sets
        )
        self.slice = even_part(self.group_sets, most_sets)
        self.slices = ceil_div(self.group_sets, self.slice)
        self.staged_channels = min(self.slice * self.merged_groups, problem.groups) * problem.in_channels

        self.whole = whole_output(problem)
        self.box = self._box()
        self.tasks = self.box.count_in(self.whole) * self.slices
        self.window = window_of(problem, self.box)
        if not strip.staged:
            axes = zip(self.window, three_windows(problem), strict=True)
            self.window = StagedWindow(*(plain_axis(axis.length, w.stride, w.dilation) for axis, w in axes))
        self.columns = self.window.columns
        most_taps = min(_MAX_SPAN, device.vector_registers - strip.pixels - 1)
        self.span = even_part(problem.taps[-1], most_taps if self.columns.tap_step == 1 else 1)

    def _box(self) -> Box:
        """A box that leaves each core a few tasks. In a volume, its window also fits the core's cache."""
        whole, pixels, wanted_tasks = self.whole, self.strip.pixels, 4 * self.device.compute_units
        most_columns = min(_BOX_COLUMNS, max(64, whole.pixels * self.slices // wanted_tasks))
        columns = pixels * even_part(ceil_div(whole.columns, pixels), most_columns // pixels)
        lines = whole.lines * self.slices // wanted_tasks
        rows = even_part(whole.rows, min(_BOX_ROWS, max(2, lines)))
        box = Box(1, even_part(whole.planes, min(_BOX_PLANES, lines // rows)), rows, columns)
        most_pixels = OWN_CACHE // (self.staged_channels * acc_bytes(self.problem))
        while whole.planes > 1 and window_of(self.problem, box).pixels > most_pixels:
            if box.columns > 4 * max(box.planes, box.rows, pixels):
                box = box._replace(columns=pixels * ceil_div(box.columns, 2 * pixels))
            elif box.rows > max(box.planes, 4):
                box = box._replace(rows=ceil_div(box.rows, 2))
            elif box.planes > 2:
                box = box._replace(planes=ceil_div(box.planes, 2))
            else:
                break
        return box

    def recipe(self) -> Recipe:
        problem, device, staged = self.problem, self.device, self.strip.staged
        weights = packed_by_lanes(problem, device, self.merged_groups)
        is_small = max(problem.stride) <= 2 and problem.out_channels <= self.lanes
        is_signal = problem.tap_lines == self.whole.rows == 1
        constants = source.defines(
            PIXELS=self.strip.pixels, SPAN=self.span, MERGED_GROUPS=self.merged_groups,
            IS_STAGED=staged,
            input_t="acc_t" if staged else "data_t",
            SUM_SPANS=math.isqrt(problem.gemm_k) if problem.gemm_k > LONGEST_PLAIN_SUM else 0,
            FETCHES_AHEAD=self.slices == 1 and is_small and not is_signal and problem.output.strides[1] == 1,
        )  # fmt: skip
        text = self.window.source(self.staged_channels if staged else 0) + constants
        text += _lanes_source(problem, device, staged) + source.include(__file__, "depthwise.cl")
        pitches = longs(*self.window.pitches(self.staged_channels))
        slab = (
            self.window.pixels * self.staged_channels + self.lanes if staged else 0
        )  # the last load may overhang
        counts = {"GROUPS": Count(problem.groups, self.merged_groups), "SLICE": Count(self.slice, 1)}
        arguments: Arguments = *ints(*self.box), weights, *pitches
        counts = compiled_in(counts) if staged else counts
        return worker_recipe(problem, device, text, self.tasks, slab, *arguments, counts=counts)

    def work(self) -> Work:
        problem, device, (pixels, _, staged) = self.problem, self.device, self.strip
        strips = self.whole.lines * ceil_div(self.whole.columns, pixels) * self.vectors
        spans = strips * problem.tap_lines * ceil_div(problem.taps[-1], self.span)
        loads = (
            spans
            * problem.in_channels
            * ((pixels - 1) * min(self.columns.output_step, self.span) + self.span)
        )
        # The hardware prefetcher cannot follow a slice of each pixel.
        is_scattered = self.slices > 1 and problem.input.strides[1] == 1
        work = Work(
            self.tasks, problem.least_bytes * (1 + 3 * is_scattered + 0.5 * staged), problem.least_bytes
        )
        pixel_bytes = self.staged_channels * acc_bytes(problem)
        band_bytes = (self.columns.length + problem.taps[-1]) * problem.tap_lines * pixel_bytes
        fills_vectors = self.merged_groups * problem.out_channels == self.lanes
        stored_run = problem.output.shape[1] if fills_vectors else self.merged_groups * problem.out_channels
        work.add(
            multiply_add=strips * pixels * problem.gemm_k, stall=strips * max(0, 8 - pixels) * problem.gemm_k,
            load=loads + strips * problem.gemm_k, loop=spans + strips,
            distant_load=(loads + strips * problem.gemm_k) * missed(band_bytes, FIRST_CACHE),
            shuffle=loads * (problem.in_channels * problem.out_channels > 1),
            **count_stores(problem, device, stored_run),
        )  # fmt: skip
        if staged:
            window_bytes = self.window.pixels * pixel_bytes
            work.add(spilled_byte=2 * self.tasks * window_bytes * missed(window_bytes, OWN_CACHE))
            work.add(
                **count_copies(
                    problem, device, self.tasks * self.window.lines, self.columns, self.staged_channels
                )
            )
        return work


def packed_by_lanes(problem: ConvProblem, device: Capabilities, merged_groups: int) -> Packed:
    """The weights in the order of `depthwise_pack.cl`."""
    lanes, packer = lanes_of(problem, device), source.include(__file__, "depthwise_pack.cl")
    vectors = ceil_div(problem.groups, merged_groups) * ceil_div(problem.out_channels, lanes) * problem.gemm_k
    nbytes = vectors * lanes * acc_bytes(problem)
    return packed_weights(problem, device, packer, nbytes, vectors, *ints(lanes, merged_groups))


def _strips(problem: ConvProblem, device: Capabilities) -> Iterator[Strip]:
    """The strips worth trying. Seven pixels suit the widths that halving 224 gives.

    A volume's windows are read from the second cache, so it gains by a longer strip, which loads less for each product.
    """
    channels, width = problem.input.shape[1], problem.out_size[-1]
    lengths = [8, 7] if width % 7 == 0 and width <= 28 else [8, 4] if width <= 12 else [8]
    if problem.rank == 3 and device.vector_registers >= 32 and width > 8:
        lengths.append(even_part(width, _LONGEST_STRIP))
    for pixels in dict.fromkeys(lengths):
        for staged in (False, True) if _can_read_in_place(problem, device) else (True,):
            if not staged or channels <= 8 * _SLICE_CHANNELS:
                yield Strip(pixels, False, staged)
            if channels > _SLICE_CHANNELS:
                yield Strip(pixels, True, staged)


def _merged_groups(problem: ConvProblem, device: Capabilities) -> int:
    """The groups that share a vector."""
    return max(
        1, min(problem.groups, lanes_of(problem, device) // max(problem.in_channels, problem.out_channels))
    )


def _load_width(problem: ConvProblem, device: Capabilities) -> int:
    return 1 << (_merged_groups(problem, device) * problem.in_channels - 1).bit_length()


def _can_read_in_place(problem: ConvProblem, device: Capabilities) -> bool:
    """Whether the input needs no staging: it is channels-last, and no load reaches beyond a pixel's channels."""
    merged_groups = _merged_groups(problem, device)
    is_exact = (
        merged_groups * problem.in_channels == _load_width(problem, device)
        and problem.groups % merged_groups == 0
    )
    return is_exact and problem.input.strides[1] == 1


def _lanes_source(problem: ConvProblem, device: Capabilities, staged: bool) -> str:
    """Defines `input_for_lanes(p, c)`, which gives each lane the c-th input of its own group in the set at `p`."""
    width, last = _load_width(problem, device), _merged_groups(problem, device) - 1
    loaded = "*p" if staged and width == 1 else f"vload{width}(0, p)" if staged else f"load{width}(p)"
    firsts = [
        min(lane // problem.out_channels, last) * problem.in_channels
        for lane in range(lanes_of(problem, device))
    ]
    picks = [f"v.s{''.join(f'{first + c:x}' for first in firsts)}" for c in range(problem.in_channels)]
    chosen = (
        "".join(f"c == {c} ? {pick} : " for c, pick in enumerate(picks[:-1])) + picks[-1]
        if width > 1
        else "(vector)v"
    )
    return (
        "inline vector input_for_lanes(const global input_t *p, int c) {\n"
        f"    const acc{width} v = {loaded};\n    return {chosen};\n}}\n"
    )
