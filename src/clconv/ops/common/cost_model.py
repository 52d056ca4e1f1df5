"""The base of the fitted cost models: an algorithm counts its work, and coefficients turn that into a time."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from ...core.capabilities import Capabilities
from ...core.problem import Algorithm, Candidate, P, T


class Modelled(Algorithm[P, T]):
    #: A JSON file that holds sets of coefficients by name, and the NamedTuple for one set.
    coefficients_file: ClassVar[Path]
    coefficient_type: ClassVar[type]
    #: The tuner need not measure what is estimated to be this many times slower than the algorithm's best.
    hopeless: ClassVar[float] = math.inf

    @abstractmethod
    def counts(self, problem: P, device: Capabilities, parameters: T) -> Any:
        """A NamedTuple of what these parameters ask of the hardware."""

    @abstractmethod
    def clocks(self, counts: Any, coefficients: Any, device: Capabilities) -> Any:
        """The model's formula. Each count is a number or, for fitting, an array."""

    def coefficients_name(self, problem: P, device: Capabilities) -> str:
        return self.name

    def seconds(self, problem: P, device: Capabilities, parameters: T) -> float:
        return self.estimates(problem, device, [parameters])[0].seconds

    def coefficients(self, problem: P, device: Capabilities) -> Any:
        return fitted(self.coefficients_file, self.coefficient_type)[self.coefficients_name(problem, device)]

    def estimates(self, problem: P, device: Capabilities, settings: Iterable[T]) -> list[Candidate[T]]:
        """A candidate for each of the settings that is not hopeless, in their order."""
        coefficients = self.coefficients(problem, device)
        found = [
            Candidate(
                setting,
                self.clocks(self.counts(problem, device, setting), coefficients, device) / device.clock_hz,
            )
            for setting in settings
        ]
        best = min((candidate.seconds for candidate in found), default=0)
        return [candidate for candidate in found if candidate.seconds <= self.hopeless * best]


@cache
def fitted(file: Path, coefficient_type: type) -> dict[str, Any]:
    return {
        name: coefficient_type(**row) for name, row in json.loads(file.read_text(encoding="utf-8")).items()
    }
