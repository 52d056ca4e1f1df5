"""What tuning one problem found."""

from dataclasses import dataclass
from typing import NamedTuple

from .choice import Choice


class Trial(NamedTuple):
    """One candidate's outcome. With neither seconds nor a failure, the budget ran out before it was tried."""

    choice: Choice
    seconds: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Report:
    #: The problem's tuning key.
    problem: str
    #: In the cost model's order.
    trials: tuple[Trial, ...]
    #: None if no candidate passed.
    winner: Trial | None

    @property
    def default(self) -> Trial:
        """The cost model's pick."""
        return self.trials[0]

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.failure]

    @property
    def untried(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.seconds is None and not trial.failure]

    def __str__(self) -> str:
        lines = [self.problem]
        for trial in sorted(self.trials, key=lambda trial: trial.seconds or float("inf")):
            time = (
                f"{trial.seconds * 1e6:.1f} µs" if trial.seconds else "failed" if trial.failure else "untried"
            )
            marks = " (default)" * (trial is self.default) + " (winner)" * (trial is self.winner)
            lines.append(f"{time:>14}  {trial.choice}{marks}{f': {trial.failure}' if trial.failure else ''}")
        return "\n".join(lines)
