"""Every forward algorithm can run a layer with a prologue, after a launch that applies the prologue alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....core.activation import IDENTITY
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32
from ....core.layout import Layout, channels_last
from ....core.problem import Candidate
from ....core.recipe import Argument, Operand, Recipe, Scratch
from ...pointwise.formula import Formula, Instruction, Load, Write
from ...pointwise.functions import FUNCTIONS, of_activation
from ...pointwise.kernels import formula_recipe
from ..composing import rewired
from ..problem import ConvProblem
from . import algorithms
from .changing import Wrapper

_LAUNCH_SECONDS = 3e-6


class SeparatePrologue(Wrapper[ConvProblem]):
    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return self.inner.refusal(_after_prologue(problem), device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Any]]:
        extra = _LAUNCH_SECONDS + 2 * problem.input.nbytes / device.memory_rate
        for parameters, seconds in self.inner.candidates(_after_prologue(problem), device):
            yield Candidate(parameters, seconds + extra)

    def allows(self, problem: ConvProblem, device: Capabilities, parameters: Any) -> bool:
        return self.inner.allows(_after_prologue(problem), device, parameters)

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Any) -> Recipe:
        plain = _after_prologue(problem)
        between = Scratch("after the prologue", plain.input.nbytes, like_operand=True)

        def with_scratch_as(name: str, recipe: Recipe) -> Recipe:
            def change(argument: Argument) -> Argument:
                return between if isinstance(argument, Operand) and argument.name == name else argument

            return Recipe(tuple(rewired(launch, change) for launch in recipe.launches))

        first = with_scratch_as("output", _prologue_recipe(problem, plain.input, device))
        second = with_scratch_as("input", self.inner.recipe(plain, device, parameters))
        return Recipe(first.launches + second.launches)


def _after_prologue(problem: ConvProblem) -> ConvProblem:
    x = Layout.dense(problem.input.shape, problem.dtype, channels_last(problem.rank + 2))
    return replace(problem, input=x, prologue=None)


def _prologue_recipe(problem: ConvProblem, output: Layout, device: Capabilities) -> Recipe:
    prologue, steps = problem.prologue, [Instruction(Load("input"), problem.dtype)]
    assert prologue
    for (name, layout), function in zip(prologue.operands().items(), ("mul", "add"), strict=False):
        arguments = len(steps) - 1, len(steps)
        steps += Instruction(Load(name), layout.dtype), Instruction(FUNCTIONS[function], FLOAT32, arguments)
    if prologue.activation != IDENTITY:
        steps.append(Instruction(of_activation(prologue.activation), FLOAT32, (len(steps) - 1,)))
    formula = Formula(output.shape, tuple(steps), (Write("output", len(steps) - 1),))
    return formula_recipe(
        [formula], {"input": problem.input, **prologue.operands(), "output": output}, device
    )


#: Those for a problem with a prologue.
ALGORITHMS = (
    *(algorithm for algorithm in algorithms.ALGORITHMS if algorithm.can_fuse_prologue),
    *map(SeparatePrologue, algorithms.ALGORITHMS),
)
