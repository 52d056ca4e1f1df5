"""What the tuner picks, and what uses its pick."""

import numpy as np
import pytest

import clconv
from clconv.core.layout import Layout
from clconv.core.problem import Candidate
from clconv.planning import planner, store, tuner
from clconv.planning.ranking import ranked
from clconv.runtime.device import capabilities_of
from convolutions import error, torch_conv
from tuning.toy import Knobs, Mirror, OtherMirror, Toy, speed_of, toy


def planned(problem, device, algorithm=None):
    return speed_of(planner.plan_for(problem, device, algorithm))


def test_the_fastest_correct_candidate_wins_and_failures_are_recorded(device, clock):
    problem = toy(30, (1, "skip"), (2, "syntax"), (3, "raises"), 20, 10, 40)
    assert planned(problem, device) == 30
    steps = []
    report = tuner.tune(problem, device, progress=lambda done, total: steps.append(done / total))
    assert [t.seconds for t in report.trials] == pytest.approx([30e-6, None, None, None, 20e-6, 10e-6, 40e-6])
    for trial, cause in zip(report.failures, ["unwritten", "cannot compile", "no recipe"], strict=True):
        assert cause in trial.failure
        assert trial.failure in str(report)
    assert planned(problem, device) == report.winner.choice.parameters.speed == 10
    assert clock.timed.count(40) == clock.timed.count(20) == 1
    assert steps == sorted(steps)
    assert steps[-1] == 1


@pytest.mark.parametrize("lucky_timings", [1, 4, 6])
def test_luck_does_not_unseat_the_default(device, clock, lucky_timings):
    clock.noise = lambda speed, earlier: 0.8 if speed == 110 and earlier < lucky_timings else 1
    assert tuner.tune(toy(100, 110), device).winner.choice.parameters.speed == 100


def test_a_tie_goes_to_the_default(device, clock):
    assert tuner.tune(toy(100, 99), device).winner.choice.parameters.speed == 100


def test_a_wrong_default_is_never_used_again(device, clock):
    problem = toy((1, "biased"), 20)
    tuner.tune(problem, device, limit=1)
    assert planned(problem, device) == 20
    hopeless = toy((1, "biased"), label="hopeless")
    with pytest.raises(clconv.Error, match=r"no candidate passed.*has an error"):
        planner.tune_with_bar(hopeless, device, None)
    with pytest.raises(clconv.Error, match="clconv cache --clear"):
        planner.plan_for(hopeless, device)


def test_limit_keeps_the_likeliest_and_any_earlier_winner(device, clock):
    problem = toy(30, 20, 10)
    assert [t.choice.parameters.speed for t in tuner.tune(problem, device, limit=2).trials] == [30, 20]
    tuner.tune(problem, device)
    tuner.tune(problem, device, limit=1)
    assert planned(problem, device) == 10


def test_a_spent_budget_stops_the_search_and_the_next_one_goes_on(device, clock):
    problem = toy(30, 20, 10)
    report = tuner.tune(problem, device, budget=1e-9)
    assert (report.winner, len(report.untried)) == (report.default, 2)
    assert tuner.tune(problem, device, budget=None).winner.choice.parameters.speed == 10


def test_it_resumes_after_ctrl_c(device, clock):
    def interrupt(speed, earlier):
        if speed == 20:
            raise KeyboardInterrupt
        return 1

    problem, clock.noise = toy(30, 90, 20, 10), interrupt
    with pytest.raises(KeyboardInterrupt):
        tuner.tune(problem, device)
    assert planned(problem, device) == 30
    clock.timed, clock.noise = [], lambda speed, earlier: 1
    tuner.tune(problem, device)
    assert 90 not in clock.timed
    assert planned(problem, device) == 10


def test_nothing_is_measured_twice_unless_asked(device, clock):
    problem = toy(30, 20)
    first = tuner.tune(problem, device)
    clock.timed = []
    assert tuner.tune(problem, device) == first
    assert not clock.timed
    tuner.tune(problem, device, again=True)
    assert set(clock.timed) == {20, 30}


@pytest.mark.parametrize("budget", [0, -1, float("nan"), "soon", True])
def test_a_bad_budget_is_refused(device, budget):
    with pytest.raises(ValueError, match="budget must be"):
        tuner.tune(toy(1), device, budget=budget)


def test_two_forms_with_one_name_are_told_apart(device, clock):
    class Slow(OtherMirror):
        def recipe(self, problem, device, parameters):
            return super().recipe(problem, device, Knobs(70))

    problem = Toy((Slow(Knobs(10)), Mirror(Knobs(10))))
    assert planned(problem, device, "mirror") == 70
    assert len(tuner.tune(problem, device, "mirror").trials) == 2
    assert planned(problem, device, "mirror") == 10
    assert planned(problem, device) == 70  # a named algorithm's result is its own


def test_an_outdated_result_gives_way_to_the_cost_model(device, clock, monkeypatch):
    tuner.tune(toy(30, 20, 10), device)
    assert planned(toy(30, 10), device) == 10
    assert planned(toy(30, 20), device) == 30  # the winner has vanished
    assert planned(toy(5, 30, 10), device) == 5  # it has never met the new default
    monkeypatch.setattr(Mirror, "version", 2)
    assert planned(toy(30, 20, 10), device) == 30
    assert "outdated" in planner.choose(toy(30, 20, 10), device)[1]


def test_the_environment_switches_tuning_on(device, clock, monkeypatch):
    monkeypatch.setenv("CLCONV_TUNE", "0")
    assert planned(toy(30, 20), device) == 30
    monkeypatch.setenv("CLCONV_TUNE", "1")
    assert planned(toy(30, 20), device) == 20
    clock.timed = []
    assert planned(toy(30, 20, 10), device) == 20
    assert not clock.timed
    monkeypatch.setenv("CLCONV_TUNE", "maybe")
    with pytest.raises(ValueError, match="CLCONV_TUNE is 'maybe'"):
        planned(toy(30), device)


@pytest.fixture
def two_candidates(monkeypatch):
    """Keeps real problems quick, and makes the second candidate the faster."""
    turns = {}

    def seconds(device, call, **batches):
        return 1e-3 / turns.setdefault(call.func.__self__.recipe, len(turns) + 1)

    monkeypatch.setattr(tuner, "ranked", lambda *arguments: ranked(*arguments)[:2])
    monkeypatch.setattr(tuner, "device_seconds", seconds)
    monkeypatch.setattr(tuner, "_LONG_SECONDS", float("inf"))


def test_a_layer_uses_what_it_has_tuned(device, two_candidates):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 8, 9, 7), np.float32), rng.standard_normal((16, 8, 1, 1), np.float32)
    layer, tensor = clconv.Conv2d(weight, activation=clconv.Activation("x * x")), clconv.asarray(x)
    layer(tensor)
    problem, _ = layer._problem(tensor)
    second = ranked(problem, device)[1]
    layer.tune(tensor, budget=None)
    assert error(layer(tensor), torch_conv(x, weight) ** 2) < 1e-5
    [bound] = layer._repeated.values()
    assert bound.plan.recipe == second.recipe(problem, capabilities_of(device))
    assert f"algorithm: {second}\nwhy:       tuned" in clconv.Conv2d(weight).explain(tensor)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, device: clconv.gaussian_blur((x[0, 0] * 100).astype(np.int16), 1.0, device=device),
        lambda x, device: clconv.max_pool2d(x.astype(np.float16), 2, device=device),
    ],
    ids=["blur", "pool"],
)
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_other_operators_are_tuned_too(monkeypatch, two_candidates, each_kind, call):
    x = np.random.default_rng(0).standard_normal((1, 4, 40, 33), np.float32)
    untuned = call(x, each_kind)
    each_kind._backend.caches.plans.forget_all()
    monkeypatch.setenv("CLCONV_TUNE", "1")
    np.testing.assert_allclose(call(x, each_kind), untuned, atol=1 if untuned.dtype == np.int16 else 0)
    [entry] = store.entries()
    assert entry.winner
    assert not any(measurement.failure for measurement in entry.measured.values())


def test_precompiled_candidates_need_no_further_build(device):
    shorts = Layout.dense((3, 4), np.dtype(np.uint16))
    problem, compiler = toy(1, (2, "raises"), input=shorts, output=shorts), device._backend.compiler
    tuner.precompile([problem], device)
    builds = compiler.builds
    planner.plan_for(problem, device)
    assert compiler.builds == builds


def test_a_result_outlasts_a_new_default_that_is_barely_ahead(device, clock, monkeypatch):
    tuner.tune(toy(30, 20, 10), device)
    estimates = {Knobs(5): 1.0, Knobs(30): 1.1, Knobs(10): 3.0}
    monkeypatch.setattr(Mirror, "candidates", lambda *_: [Candidate(*pair) for pair in estimates.items()])
    choice, reason = planner.choose(toy(5, 30, 10), device)
    assert choice.parameters == Knobs(10)
    assert reason.endswith("the cost model's pick was not tried")
