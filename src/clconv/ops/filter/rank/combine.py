"""The element-wise steps between erosions and dilations. Unlike the linear filters', they keep their type, and wrap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ....core import access, source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES, c_name, is_float
from ....core.layout import Array, DType, Layout, ceil_div
from ....core.problem import Algorithm, Candidate, Problem
from ....core.recipe import Arguments, Launch, Operand, Recipe, longs
from ....core.resizing import TRIAL_ELEMENTS
from ..pointwise import Run

Combination = Literal["add", "subtract", "differ", "agree", "unpack", "masked"]
#: A byte that packs a binary element with its mask has the element in its lowest bit, and the mask in this one.
MASK_BIT = 2

#: Each in OpenCL C and in NumPy. The last four take bytes. "unpack" and "masked" have packed ones as `b`.
_FORMS: dict[Combination, tuple[str, Callable[[Array, Array], Array]]] = {
    "add": ("(a) + (b)", np.add),
    "subtract": ("(a) - (b)", np.subtract),
    "differ": ("min((type)(a), (type)1) ^ min((type)(b), (type)1)", lambda a, b: (a != 0) != (b != 0)),
    "agree": (
        "min((type)(a), (type)1) ^ min((type)(b), (type)1) ^ (type)1",
        lambda a, b: (a != 0) == (b != 0),
    ),
    "unpack": ("(b) & (type)1", lambda a, b: b & 1),
    "masked": (
        f"(((b) & (type){MASK_BIT}) != (type)0 ? (a) : (b)) & (type)1",
        lambda a, b: np.where(b & MASK_BIT, a, b) & 1,
    ),
}


@dataclass(frozen=True)
class CombineProblem(Problem):
    """The operands "input", "other" and "output" are dense, with their axes in one order."""

    combination: Combination
    size: int
    dtype: DType

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return (Combine(),)

    def operands(self) -> Mapping[str, Layout]:
        return dict.fromkeys(("input", "other", "output"), Layout.dense((self.size,), self.dtype))

    def tuning_key(self) -> str:
        return f"{self.combination} {self.size} {self.dtype}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        return _FORMS[self.combination][1](operands["input"][points[0]], operands["other"][points[0]]).astype(
            np.float64
        )

    def trials(self) -> Iterator["CombineProblem"]:
        yield replace(self, size=5 * TRIAL_ELEMENTS + 7)

    @property
    def tolerance(self) -> float:
        return ELEMENT_TYPES[self.dtype].tolerance


class Combine(Algorithm[CombineProblem, Run]):
    name = "combine"

    def refusal(self, problem: CombineProblem, device: Capabilities) -> str | None:
        return "needs float64" if problem.dtype == np.float64 and not device.has("float64") else None

    def candidates(self, problem: CombineProblem, device: Capabilities) -> Iterator[Candidate[Run]]:
        yield Candidate(Run.on(device), problem.operand_bytes / device.memory_rate)

    def period(self, problem: CombineProblem, parameters: Run, axis: int) -> int | None:
        # After "differ" the host may wait for the device, which a pipeline of strips does not allow for.
        return None if problem.combination == "differ" else 1

    def recipe(self, problem: CombineProblem, device: Capabilities, parameters: Run) -> Recipe:
        # Only unsigned integers wrap in C.
        dtype = problem.dtype if is_float(problem.dtype) else np.dtype(f"u{problem.dtype.itemsize}")
        lanes = 16 if device.kind == "cpu" else 1
        computed = ELEMENT_TYPES[dtype].computed if is_float(dtype) else dtype
        text = access.extensions(dtype) + f"typedef {c_name(dtype)} element_t;\n"
        for name, width in ("many", lanes), ("one", 1):
            text += f"typedef {c_name(computed, width)} {name};\n"
            text += f"#define load_{name}(p) {access.load(dtype, 'p', width)}\n"
            text += f"#define store_{name}(v, p) {access.store(dtype, 'v', 'p', width)}\n"
        text += f"#define COMBINED(a, b, type) ({_FORMS[problem.combination][0]})\n"
        text += source.defines(RUN=parameters.run, THREADS=parameters.threads, LANES=lanes)
        arguments: Arguments = Operand("input"), Operand("other"), Operand("output"), *longs(problem.size)
        groups = ceil_div(problem.size, parameters.run * parameters.threads * lanes)
        text += source.include(__file__, "combine.cl")
        return Recipe((Launch(text, "combine", arguments, (groups,), (parameters.threads,)),))
