"""The register-blocked direct kernel, for any convolution."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Layout, ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Recipe, ints, longs
from ..frame import pixel_stride
from ..packing import packed_weights
from ..problem import MAX_AXIS, ConvProblem
from .stage import Box, boxes_of, stage_source, window_of
from .workers import lanes_of, refusal_of, sum_bytes, worker_recipe

_MAX_BOX_PIXELS = 512
#: Sums of more steps than this are added in blocks.
_LONGEST_PLAIN_SUM = 8192


class Blocking(NamedTuple):
    #: The sums in registers.
    pixels: int
    vectors: int
    along_depth: bool
    staged: bool
    box_pixels: int = 256
    chunk_kb: int = 128
    unroll: int = 4


class Direct(Algorithm[ConvProblem, Blocking]):
    name = "direct"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Blocking]]:
        lanes = lanes_of(problem, device)
        staged = not _can_read_in_place(problem)
        for pixels, vectors in (6, 2), (4, 3), (8, 1):
            work = round_up(problem.out_channels, vectors * lanes) * problem.groups * problem.pixels * problem.depth
            yield Candidate(Blocking(pixels, vectors, False, staged), work * (1 + 0.1 / vectors + 0.3 / pixels) / device.fma_rate)
        if problem.out_channels < lanes <= problem.in_channels:
            yield Candidate(Blocking(8, 1, True, staged), 2.5 * problem.multiply_adds / device.fma_rate)

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Blocking) -> Recipe:
        problem, b = _flattened(problem), parameters
        lanes, itemsize = lanes_of(problem, device), sum_bytes(problem)
        block, step = (b.vectors, lanes) if b.along_depth else (b.vectors * lanes, 1)
        box = min(boxes_of(problem, b.box_pixels, b.pixels), key=lambda box: box.count(problem) * round_up(box.pixels, b.pixels))
        rows, columns = window_of(problem, box)
        taps_adjoin = columns.tap_step == 1 if b.staged else problem.dilation[1] * problem.input.strides[3] == problem.in_channels
        runs_w = 1 if taps_adjoin else problem.taps[1]
        run = problem.in_channels * problem.taps[1] // runs_w
        steps = problem.taps[0] * runs_w * ceil_div(run, step)
        blocks = ceil_div(problem.out_channels, block)
        panel_bytes = steps * step * block * itemsize
        chunk = ceil_div(blocks, ceil_div(blocks, max(1, b.chunk_kb * 1024 // panel_bytes)))
        panels = problem.groups * blocks
        packer = source.read(__file__, "direct_pack.cl")
        weights = packed_weights(problem, device, packer, panels * panel_bytes, panels * steps, *ints(block, run, step))
        text = stage_source(rows, columns, problem.in_channels) + source.defines(
            PIXELS=b.pixels, VECTORS=b.vectors, ALONG_DEPTH=b.along_depth, IS_STAGED=b.staged, RUNS_W=runs_w, RUN=run,
            MAX_BOX_PIXELS=_MAX_BOX_PIXELS, SUM_STEPS=max(1024, math.isqrt(steps)) if steps > _LONGEST_PLAIN_SUM else 0,
            UNROLL_STEPS=f'_Pragma("unroll {b.unroll}")',
        ) + source.read(__file__, "direct.cl")  # fmt: skip
        row_pitch = columns.length * problem.in_channels
        image_pitch = rows.length * row_pitch
        tasks = box.count(problem) * problem.groups * ceil_div(blocks, chunk)
        arguments = *ints(*box), weights, *ints(chunk), *longs(image_pitch, row_pitch)
        return worker_recipe(problem, device, text, tasks, b.staged * box.images * image_pitch, *arguments)


def _can_read_in_place(problem: ConvProblem) -> bool:
    return problem.input.strides[1] == 1 and not problem.is_padded and problem.dtype.itemsize == sum_bytes(problem)


def _flattened(problem: ConvProblem) -> ConvProblem:
    """A pointwise convolution with all its pixels in one row, or else each image's, if the strides allow."""
    if problem.taps != (1, 1) or problem.stride != (1, 1) or problem.is_padded:
        return problem
    layouts = {n: z for n in ("input", "output", "residual") if (z := getattr(problem, n))}
    for images in problem.batch, 1:
        pixels = images * math.prod(problem.out_size)
        steps = {name: pixel_stride(z._replace(shape=(images, *z.shape[1:]))) for name, z in layouts.items()}
        if pixels <= MAX_AXIS and None not in steps.values():
            rows = {name: _as_row(z, problem.batch // images, pixels, steps[name] or 0) for name, z in layouts.items()}
            return replace(problem, input=rows["input"], output=rows["output"], residual=rows.get("residual"))
    return problem


def _as_row(layout: Layout, batch: int, pixels: int, step: int) -> Layout:
    return layout._replace(shape=(batch, layout.shape[1], 1, pixels), strides=(*layout.strides[:2], pixels * step, step))
