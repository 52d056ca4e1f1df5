"""Convolution with weights that change between runs, as in training. Packing them is then part of the cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....core.capabilities import Capabilities
from ....core.problem import Algorithm, Candidate, P
from ....core.recipe import Recipe
from ..composing import packing_seconds, repacking
from ..problem import ConvProblem
from . import algorithms


@dataclass(frozen=True)
class ChangingConvProblem(ConvProblem):
    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return ALGORITHMS

    def tuning_key(self) -> str:
        return f"{super().tuning_key()} repacked"


class Wrapper(Algorithm[P, Any]):
    """An algorithm that goes by the name of the forward one that does its work."""

    def __init__(self, inner: Algorithm[ConvProblem, Any]) -> None:
        self.inner = inner
        vars(self).update(name=inner.name, version=inner.version, ranks=inner.ranks)

    def is_default_on(self, device: Capabilities) -> bool:
        return self.inner.is_default_on(device)


class Repacking(Wrapper[ConvProblem]):
    """A forward algorithm that packs its weights on every run, and counts that in its estimates."""

    def __init__(self, inner: Algorithm[ConvProblem, Any]) -> None:
        super().__init__(inner)
        self.can_run_backwards = inner.can_run_backwards

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return self.inner.refusal(problem, device)

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Any]]:
        packing = None
        for parameters, seconds in self.inner.candidates(problem, device):
            # On a GPU packing costs about the same for every tile shape, so it is estimated once.
            if packing is None or device.kind == "cpu":
                packing = packing_seconds(
                    self.inner.recipe(problem, device, parameters), problem.weight, device
                )
            own = self.inner.own_packing_seconds(problem, device, parameters)
            yield Candidate(parameters, seconds + (packing if own is None else own))

    def allows(self, problem: ConvProblem, device: Capabilities, parameters: Any) -> bool:
        return self.inner.allows(problem, device, parameters)

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Any) -> Recipe:
        if self.inner.own_packing_seconds(problem, device, parameters) is None:
            return repacking(self.inner.recipe(problem, device, parameters))
        return repacking(self.inner.recipe_with_own_packing(problem, device, parameters))


ALGORITHMS = tuple(map(Repacking, algorithms.ALGORITHMS))
