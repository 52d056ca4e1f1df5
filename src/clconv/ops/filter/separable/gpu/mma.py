"""Blurs of bytes on tensor cores. See mma.cl. Floats are refused: the zeros around the band would spread NaN."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import Array, ceil_div, round_up
from .....core.precision import NOT_EXACT
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Launch, Recipe, Table, ints
from ....common.matrix import MMA
from ...axis import AxisFilter
from ..passes import Pass
from ..problem import PlaneProblem
from . import costs, words
from .columns import centred

_MAX_RADIUS = 64
#: Taps are integers over 2^bits. With fewer bits than this, rounding them would move a result by 0.003.
_LEAST_BITS, _MOST_BITS = 18, 23
#: The largest tap that a high byte and a signed low byte hold, less one for rounding.
_LARGEST_TAP = 255 * 256 + 126


class Band(NamedTuple):
    warps: int
    #: About how many waves of work-groups the image is cut into.
    waves: int


class Banded(Algorithm[PlaneProblem, Band]):
    name = "mma"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if missing := MMA.refusal(device):
            return missing
        if problem.plain_sums:
            return NOT_EXACT
        if not (problem.input.dtype == np.uint8 and problem.stays_in_range):
            return "takes only blurs of uint8"
        if found := words.refusal(problem, device):
            return found
        if (
            max(problem.y.radius, problem.x.radius) > _MAX_RADIUS
            or _registers(problem) > device.architecture.item_registers
        ):
            return "has too few registers for this radius"
        for one in () if problem.exact else (problem.y, problem.x):
            if not one.is_identity and _bits(one) < _LEAST_BITS:
                return "cannot hold the taps of so narrow a blur precisely"
            if not one.is_identity and (one.is_box or not (one.taps * 2**16 % 1).any()):
                return "does not round ties to even, and these taps give ties"
        return None

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[Band]]:
        for band in itertools.starmap(Band, itertools.product((4, 8), (1, 2, 3, 4, 6))):
            yield Candidate(band, costs.seconds(problem, device, _counts(problem, device, band)))

    def period(self, problem: PlaneProblem, parameters: Band, axis: int) -> int | None:
        return {0: 1, 1: 1}.get(axis)

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: Band) -> Recipe:
        pass_, rows = Pass.weighted(problem, folds=False), _rows(problem, device, parameters)
        constants = source.defines(
            WARPS=parameters.warps,
            Y_RADIUS=_radius(pass_.y),
            X_RADIUS=_radius(pass_.x),
            SPLIT=not problem.exact,
        )
        text = pass_.source(
            "gpu/mma.cl", device, front=words.front(problem, device) + constants + MMA.source(device)
        )
        y_parts, x_parts = (_parts(one, problem.exact) for one in (pass_.y, pass_.x))
        bands = [band for x, y in zip(x_parts, y_parts, strict=True) for band in (_across(x), _down(y))]
        scales = (np.uint32(2 ** (24 - _bits(one))) for one in (pass_.y, pass_.x))
        table = Table(b"".join(band.astype(np.uint8).tobytes() for band in bands))
        arguments = *pass_.arguments(), table, *scales, words.fill_word(problem), *ints(rows)
        groups = _groups(problem, parameters.warps, rows)
        return Recipe((Launch(text, "banded", arguments, (groups,), (32 * parameters.warps,)),))


def _radius(one: AxisFilter) -> int:
    return round_up(one.radius, 8)


def _registers(problem: PlaneProblem) -> int:
    """Roughly, for each work-item."""
    y_blocks, x_blocks = (1 + _radius(one) // 8 for one in (problem.y, problem.x))
    bands = (2 if problem.exact else 4) * (y_blocks + x_blocks)
    return round_up(bands + problem.channels * (6 * y_blocks + 12) + 16, 8)


def _rows(problem: PlaneProblem, device: Capabilities, band: Band) -> int:
    """The height of a group's band."""
    planes, height, width, _ = problem.input.shape
    wave_size = device.cores * device.occupancy(32 * band.warps, _registers(problem))
    bands = max(band.waves * wave_size // (planes * ceil_div(width, 16 * band.warps)), 1)
    return min(round_up(ceil_div(height, bands), 16), 2**20)


def _groups(problem: PlaneProblem, warps: int, rows: int) -> int:
    planes, height, width, _ = problem.input.shape
    return planes * ceil_div(height, rows) * ceil_div(width, 16 * warps)


def _counts(problem: PlaneProblem, device: Capabilities, band: Band) -> costs.StreamCounts:
    y_blocks, x_blocks = (1 + _radius(one) // 8 for one in (problem.y, problem.x))
    y_products, x_products = (2, 1) if problem.exact else (3, 2)
    rows, staged = _rows(problem, device, band), 1 + (x_blocks - 1) / band.warps
    loading, storing = costs.piecemeal(problem)
    # For each element of a step. A product of 16 terms takes the time of about one instruction.
    across = 3 + (1 + loading) * staged + 0.8 * x_products * x_blocks
    down = 4 + storing + 0.8 * y_products * y_blocks
    steps = rows // 16 + y_blocks - 1
    instructions = (
        steps * (60 + 8 * problem.channels * across) + rows // 16 * 8 * problem.channels * down + 250
    )
    groups, reads = _groups(problem, band.warps, rows), staged * 16 * steps / rows
    return costs.StreamCounts(groups, 32 * band.warps, _registers(problem), instructions, steps, reads)


def _bits(one: AxisFilter) -> int:
    return min(int(math.log2(_LARGEST_TAP / one.taps.max())), _MOST_BITS)


def _parts(one: AxisFilter, is_exact: bool) -> list[Array]:
    """The taps as bytes: ones for an exact box, else high and low parts whose sum is a power of two."""
    taps = centred(one, _radius(one))
    if is_exact:
        return [taps.astype(np.int64)]
    scaled = taps * 2 ** _bits(one)
    whole = np.floor(scaled).astype(np.int64)
    whole[np.argsort(whole - scaled, kind="stable")[: 2 ** _bits(one) - whole.sum()]] += 1
    high = (whole + 128) // 256
    return [high, whole - 256 * high]


def _fragments(taps: Array) -> tuple[Array, ...]:
    """Index grids over the bytes of a matrix's fragments: block, matrix row, lane % 4, and byte in the register."""
    block, half, lane, byte = np.ogrid[: 1 + len(taps) // 16, :2, :32, :4]
    return block, lane // 4 + 8 * half, lane % 4, byte


def _pick(taps: Array, index: Array) -> Array:
    return np.where((index >= 0) & (index < len(taps)), taps[np.clip(index, 0, len(taps) - 1)], 0)


def _across(taps: Array) -> Array:
    """The fragments of the horizontal pass's Toeplitz matrix.

    It is permuted so that a lane reads eight neighbouring pixels for two blocks, and ends with four neighbouring
    outputs.
    """
    block, row, place, byte = _fragments(taps)
    is_paired = block < len(block) // 2 * 2
    pixel = np.where(is_paired, block // 2 * 32 + 8 * place + block % 2 * 4, 16 * block + 4 * place) + byte
    return _pick(taps, pixel - (row % 8 // 2 * 4 + row // 8 * 2 + row % 2))


def _down(taps: Array) -> Array:
    """The fragments of the vertical pass's matrix. The first pass leaves a lane two neighbouring rows of each eight."""
    block, row, place, byte = _fragments(taps)
    return _pick(taps, 16 * block + byte // 2 * 8 + 2 * place + byte % 2 - row)
