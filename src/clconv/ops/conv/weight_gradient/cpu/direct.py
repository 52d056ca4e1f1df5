"""The register-blocked direct kernel, for any weight gradient."""

import math
from itertools import product
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, longs
from ....common.cpu.workers import refusal_of
from ...forward.cpu.boxes import even_part, whole_output
from ...forward.cpu.stage import window_of
from ...forward.cpu.workers import acc_bytes, lanes_of
from ..formulation import Formulation, forms
from ..problem import WeightGradientProblem
from . import tasks

_BOX_PIXELS = 128
_LONGEST_SPLIT = 4096
#: The input channels in a slice: a multiple of every tile's columns, and an odd number of cache lines.
_SLICE = 48
_MAX_TOTALS_BYTES = 2**20


class Blocking(NamedTuple):
    #: The most output and input channels in a task.
    out_channels: int
    in_channels: int
    swapped: bool
    merged_groups: int
    split_k: int = 1


class Direct(Algorithm[WeightGradientProblem, Blocking]):
    name = "direct"
    ranks = (2, 3)

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def candidates(self, problem: WeightGradientProblem, device: Capabilities) -> list[Candidate[Blocking]]:
        found = {}
        for form, *sizes in product(forms(problem, lanes_of(problem.forward, device)), (256, 64), (384, 96)):
            blocking = Blocking(sizes[0], sizes[1], form.swapped, form.merged_groups)
            s = Schedule(problem, device, blocking)
            for split_k in tasks.useful_splits(s.parts, s.boxes, _LONGEST_SPLIT, device):
                candidate = Candidate(blocking._replace(split_k=split_k), s.seconds(split_k))
                found[form, s.chunk_blocks, s.chunk_slices, split_k] = candidate
        return tasks.best_few(found.values())

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Blocking) -> Recipe:
        return Schedule(problem, device, parameters).recipe(parameters.split_k)


class Schedule:
    """How one blocking cuts one problem into tasks."""

    def __init__(self, problem: WeightGradientProblem, device: Capabilities, blocking: Blocking) -> None:
        self.form = Formulation(problem, blocking.swapped, blocking.merged_groups, is_flat=True)
        self.device = device
        self.conv = conv = self.form.conv
        self.lanes = lanes_of(conv, device)
        self.box = tasks.box_for(conv, _BOX_PIXELS)
        self.boxes, self.window = self.box.count_in(whole_output(conv)), window_of(conv, self.box)

        self.slice = conv.in_channels if conv.in_channels <= 64 else _SLICE
        self.slices = ceil_div(conv.in_channels, self.slice)
        self.runs_w = 1 if self.slices == 1 and self.window.columns.tap_step == 1 else conv.taps[-1]
        run = self.slice * conv.taps[-1] // self.runs_w
        self.registers = tasks.registers_for(conv, device, run)
        self.slice_columns = conv.tap_lines * self.runs_w * round_up(run, self.registers.columns)

        self.block = self.registers.vectors * self.lanes
        self.blocks = ceil_div(conv.out_channels, self.block)
        most = _MAX_TOTALS_BYTES // (self.slice_columns * self.block * acc_bytes(conv))
        self.chunk_blocks = even_part(self.blocks, min(most, blocking.out_channels // self.block))
        self.chunk_slices = even_part(
            self.slices, min(most // self.chunk_blocks, blocking.in_channels // self.slice)
        )
        self.block_chunks = ceil_div(self.blocks, self.chunk_blocks)
        self.slice_chunks = ceil_div(self.slices, self.chunk_slices)
        self.parts = conv.groups * self.block_chunks * self.slice_chunks

    def seconds(self, split_k: int) -> float:
        conv, boxes = self.conv, self.boxes
        columns = self.slice_columns * conv.in_channels / self.slice
        vectors = conv.groups * self.blocks * self.registers.vectors
        slowness = 1.2 if self.registers.vectors == 1 else 1
        cycles = (conv.pixels + 8 * boxes) * columns * vectors * self.registers.multiply_add * slowness
        staged = boxes * self.box.images * self.window.pixels * conv.input.shape[1]
        for values, layout in (
            (staged * self.block_chunks, conv.input),
            (conv.output.size * self.slice_chunks, conv.output),
        ):
            cycles += values * (tasks.COPY / self.lanes if layout.strides[1] == 1 else tasks.SCALAR_COPY)
        per_split = conv.weight.size * tasks.DELIVERY / (self.lanes / 2 if split_k > 1 else 1)
        # The largest task may be larger than the mean.
        unevenness = self.chunk_slices * self.slice_chunks * self.slice / conv.in_channels
        return tasks.split_seconds(
            cycles * unevenness ** (1 / (self.parts * split_k)), per_split, self.parts, split_k, self.device
        )

    def recipe(self, split_k: int) -> Recipe:
        line, vectors = 64 // acc_bytes(self.conv), self.registers.vectors
        # Panels an odd number of lines apart spread over all the sets of a cache.
        panel = (ceil_div(_BOX_PIXELS * self.block, line) | 1) * line // self.lanes
        constants = source.defines(
            COLUMNS=self.registers.columns, VECTORS=vectors, CHUNK_BLOCKS=self.chunk_blocks,
            CHUNK_SLICES=self.chunk_slices, RUNS_W=self.runs_w, PANEL=panel, BOX_PIXELS=_BOX_PIXELS,
            FETCHES_AHEAD=tasks.fetches_ahead(self.conv, math.prod(self.conv.taps)),
        )  # fmt: skip
        text = self.window.source(self.slice) + constants
        text += source.include(__file__, "direct.cl")
        image_pitch = self.window.pixels * self.slice
        window = round_up(self.box.images * image_pitch + self.registers.columns, line)
        slab = window + self.chunk_blocks * (
            panel * self.lanes + self.chunk_slices * self.slice_columns * self.block
        )
        return tasks.task_recipe(
            self.form, self.device, text, *longs(image_pitch, *self.window.pitches(self.slice), window),
            parts=self.parts, split_k=split_k, box=self.box, boxes=self.boxes, slab=slab,
        )  # fmt: skip
