"""Tells people how a problem runs, and why."""

from ..core.problem import Problem, refusal_of
from ..core.source import expanded
from ..runtime.device import Device, capabilities_of
from ..runtime.memory import readable_size
from .choice import Choice
from .planner import choose
from .ranking import ranked


def explain(problem: Problem, device: Device, algorithm: str | None = None) -> str:
    capabilities = capabilities_of(device)
    choice, reason = choose(problem, device, algorithm)
    recipe = choice.recipe(problem, capabilities)
    lines = [
        f"problem:   {problem.tuning_key()}",
        f"device:    {device.name} ({device.driver})",
        f"algorithm: {choice}",
        f"why:       {reason}",
        f"scratch:   {readable_size(recipe.scratch_bytes)}",
    ]
    lines += [f"launch:    {run.kernel}, {run.groups} groups of {run.group_size}" for run in recipe.launches]
    best: dict[str, Choice] = {}
    for candidate in ranked(problem, device):
        best.setdefault(candidate.algorithm.name, candidate)
    lines += ["", "estimates:"]
    for candidate in best.values():
        untimed = (
            "" if candidate.algorithm.is_default_on(capabilities) else " (never a default on this device)"
        )
        lines.append(f"  {candidate.seconds * 1e6:10.1f} µs  {candidate}{untimed}")
    refusals = {
        a.name: refusal_of(a, problem, capabilities) for a in problem.algorithms() if a.name not in best
    }
    lines += [f"  {name} {why}" for name, why in refusals.items()]
    for text in dict.fromkeys(run.source for run in recipe.launches):
        lines += ["", "source:", expanded(text)]
    return "\n".join(lines)
