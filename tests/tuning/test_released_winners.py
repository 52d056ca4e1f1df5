"""Winners that the first release stored for real algorithms, some of whose parameters have since been renamed."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from clconv.core import architectures
from clconv.core.capabilities import Capabilities
from clconv.planning import planner, store
from clconv.planning.choice import choices
from convolutions import Case
from gradients import input_problem, weight_problem

#: Each file holds the cost model's pick, and a runner-up that won. They never change.
FILES = Path(__file__).parent / "version_1_winners"
FEATURES = frozenset({"ptx", "mma", "wgmma", "large_local"})
DEVICES = {
    "gpu": Capabilities(
        "gpu", 132, 1.98e9, 1, 16, 229376, 1024, 2**34, (0, 0), FEATURES, architecture=architectures.HOPPER
    ),
    "cpu": Capabilities("cpu", 8, 2.5e9, 8, 16, 2**18, 8192, 2**33, (0, 0), frozenset()),
}
DENSE = Case(4, 128, 96, (14, 14), dtype="float16")
DEPTHWISE = Case(4, 1, 1, (28, 28), groups=64, dtype="float16")
PROBLEMS = {"forward": Case.problem, "input": input_problem, "weight": weight_problem}
WINNERS = [
    *(("gpu", "forward", name) for name in ("wgmma", "mma", "implicit_gemm", "winograd")),
    *(("gpu", "weight", name) for name in ("wgmma", "implicit_gemm", "depthwise")),
    ("gpu", "input", "wgmma"),
    ("cpu", "forward", "direct"),
    *(("cpu", "weight", name) for name in ("direct", "winograd", "depthwise")),
]


@pytest.mark.parametrize(("kind", "of", "algorithm"), WINNERS)
def test_the_winner_still_wins(results, kind, of, algorithm, monkeypatch):
    monkeypatch.setattr(planner, "known_failure", lambda recipe, device: None)  # the device has no driver
    shutil.copytree(FILES, results)
    problem = PROBLEMS[of](DEPTHWISE if algorithm == "depthwise" else DENSE)
    device = SimpleNamespace(
        name=kind, driver="Example", _backend=SimpleNamespace(capabilities=DEVICES[kind])
    )
    stored = json.loads(store.path_for(store.key_for(problem, device, algorithm)).read_text())
    choice, reason = planner.choose(problem, device, algorithm)
    assert reason.startswith("tuned: 1.0 µs")
    # The files list parameters by their names' alphabetical order.
    assert sorted(choice.parameters) == sorted(stored["candidates"][stored["winner"]]["parameters"].values())


@pytest.mark.parametrize("kind", DEVICES)
@pytest.mark.parametrize("of", PROBLEMS)
@pytest.mark.parametrize("rank", [2, 3])
def test_no_parameter_of_today_is_taken_for_a_renamed_one(kind, of, rank):
    case = Case(
        1, 32, 32, (12,) * rank, (3,) * rank, (1,) * rank, ((1, 1),) * rank, (1,) * rank, dtype="float16"
    )
    problem = PROBLEMS[of](case)
    key = {"problem": problem.tuning_key(), "algorithm": None, "device": kind, "driver": "Example"}
    measured = {
        store.Setting.of(c): store.Measurement("", 1e-6, None) for c in choices(problem, DEVICES[kind])
    }
    store.save(store.Entry(key, measured, None))
    assert store.load(key).measured == measured
