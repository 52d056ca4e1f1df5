"""Grey erosion and dilation with a non-flat structure, whose heights are added to the window's elements."""

from collections.abc import Iterator

import numpy as np

from ....core import access, source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32, FLOAT64, c_name
from ....core.layout import DType
from ....core.problem import Candidate
from ....core.recipe import Recipe, Table, ints
from ..elements import INT64
from . import keys
from .general import Vectors
from .padded import PaddedInput
from .problem import RankAlgorithm, RankProblem, cast_as_in_c


class NonFlat(RankAlgorithm[Vectors]):
    """Its types are those that C computes in: neither bool nor 16-bit floats."""

    name = "non_flat"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        if not problem.heights:
            return "takes only a non-flat structure"
        needs_float64 = FLOAT64 in (_wide_type(problem, device), problem.result_type)
        return "needs float64" if needs_float64 and not device.has("float64") else None

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Vectors]]:
        padded = PaddedInput(problem, device, keys.lane_choices(device, problem.dtype)[-1])
        work = 4 * padded.outputs * problem.taps * padded.step_seconds
        yield Candidate(Vectors(padded.lanes), padded.seconds + work)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Vectors) -> Recipe:
        padded, wide = PaddedInput(problem, device, parameters.lanes), _wide_type(problem, device)
        text = padded.source(
            "non_flat.cl", _types(problem.dtype, wide, problem.result_type, parameters.lanes)
        )
        offsets = np.roll(padded.offsets(np.argwhere(problem.footprint)), -problem.first)
        heights = Table(np.roll(problem.own_heights, -problem.first).tobytes())
        first = cast_as_in_c(np.array([problem.first_height]), wide)[0]
        launch = padded.over_windows(text, "non_flat", offsets, heights, first, *ints(problem.rank == 0))
        return Recipe((padded.pad(text), launch))


def _wide_type(problem: RankProblem, device: Capabilities) -> DType:
    """The type of a window's first sum: float64 as in SciPy, or an integer where that is exact too."""
    dtype = problem.dtype
    if dtype.kind != "f" and problem.first_height.is_integer():
        return dtype if dtype.itemsize == 8 else INT64
    return FLOAT32 if dtype == FLOAT32 and not device.has("float64") else FLOAT64


def _types(given: DType, wide: DType, result: DType, lanes: int) -> str:
    """The types and conversions that non_flat.cl expects."""
    summed = given if given.kind == "f" else np.dtype(f"u{given.itemsize}")
    text = access.extensions(given, wide, result) + source.defines(OUTPUT=c_name(result))
    for name, dtype in ("value", given), ("sum", summed), ("wide", wide), ("result", result):
        vector = c_name(dtype, lanes)
        text += f"typedef {c_name(dtype)} {name}_t;\ntypedef {vector} {name}s;\n"
        text += f"#define as_{name}s as_{vector}\n#define to_{name}s convert_{vector}\n"
    # A float goes through a long, so that a narrower integer wraps.
    whole = f"convert_{c_name(INT64, lanes)}(v)" if wide.kind == "f" and result.kind != "f" else "v"
    return (
        f"{text}#define narrowed(v) to_results({whole})\n"
        f"#define get_values(p) {access.load(given, 'p', lanes)}\n"
        f"#define set_results(v, p) {access.store(result, 'v', 'p', lanes)}\n"
    )
