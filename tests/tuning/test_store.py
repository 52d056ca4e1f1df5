"""Tuning results on disk."""

import json
import multiprocessing
import random
import shutil
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest

import clconv
from clconv.cli import main
from clconv.core.capabilities import Capabilities
from clconv.planning import planner, store, tuner
from clconv.planning.store import Entry, Measurement, Setting
from clconv.runtime.device import capabilities_of, restricted
from tuning.toy import Knobs, toy
from tuning.writer import write_entries

#: Written by the first release. Every later one must find and use it, so it never changes.
[VERSION_1] = (Path(__file__).parent / "version_1").glob("*.json")


def chosen(problem, device):
    return planner.choose(problem, device)[0].parameters.speed


def test_version_1_is_found_and_used(results, monkeypatch):
    monkeypatch.setattr(planner, "known_failure", lambda recipe, device: None)  # the device has no driver
    features = frozenset({"half", "float64"})
    capabilities = Capabilities("gpu", 20, 1.5e9, 1, 16, 49152, 1024, 2**31, (16384, 16384), features)
    backend = SimpleNamespace(capabilities=capabilities)
    device = SimpleNamespace(name="Example GPU", driver="Example OpenCL 1.0", _backend=backend)
    shutil.copytree(VERSION_1.parent, results)
    assert planner.choose(toy(30, (1, "skip"), 10), device)[0].parameters == Knobs(10)
    assert planner.choose(toy((1, "skip"), 30), device)[0].parameters == Knobs(30)
    [entry] = store.entries()
    assert store.as_json(entry) == json.loads(VERSION_1.read_text())


def test_the_key_holds_every_capability():
    """A new field must stay out of the key while it has the value that older results assumed."""
    others = "features", "has_barriers", "has_rounded_division", "architecture", "has_fast_unit", "clock_hz"
    others += "max_parameters", "unusable_units"
    assert {field.name for field in fields(Capabilities)} == {*store.LIMITS, *others}


def test_results_from_before_a_cpu_quota_was_heeded_are_found(cpu):
    whole = restricted(cpu, compute_units=16, unusable_units=0)
    limited = restricted(cpu, compute_units=3, unusable_units=13)
    assert store.key_for(toy(1), limited, None) == store.key_for(toy(1), whole, None)


def test_devices_drivers_features_and_limits_do_not_share_results(device, clock):
    problem = toy(30, 10)
    tuner.tune(problem, device)
    assert chosen(problem, restricted(device, local_bytes=capabilities_of(device).local_bytes)) == 10
    feature = min(capabilities_of(device).features)
    others = [
        restricted(device, hide=(feature,)),
        restricted(device, max_group=32),
        SimpleNamespace(name="Another", driver=device.driver, _backend=device._backend),
        SimpleNamespace(name=device.name, driver="Another", _backend=device._backend),
    ]
    assert [chosen(problem, other) for other in others] == [30] * 4


def edited(change):
    def edit(data):
        stored = json.loads(data)
        change(stored)
        return json.dumps(stored).encode()

    return edit


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-20],
    "not text": lambda data: b"\xff\x00\xfe" * 9,
    "a list": lambda data: b"[1]",
    "nested": lambda data: b"[" * 100_000,
    "newer": edited(lambda stored: stored.update(version=2)),
    "another key": edited(lambda stored: stored["key"].update(device="Another")),
    "no such winner": edited(lambda stored: stored.update(winner=-1)),
    "a failed winner": edited(lambda stored: stored["candidates"][1].update(failure="wrong")),
    "no time": edited(lambda stored: stored["candidates"][0].update(seconds=float("nan"))),
    "text for parameters": edited(lambda stored: stored["candidates"][1].update(parameters="x")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("again", [False, True], ids=["on reading", "on writing"])
def test_a_damaged_or_newer_file_is_set_aside(device, clock, results, damage, again):
    problem = toy(30, 10)
    tuner.tune(problem, device)
    [path] = results.glob("*.json")
    path.write_bytes(content := DAMAGE[damage](path.read_bytes()))
    with pytest.warns(UserWarning, match="aside.*" + ("newer clconv" if damage == "newer" else "is damaged")):
        tuner.tune(problem, device, again=again)
    [aside] = results.glob("*.set-aside")
    assert aside.read_bytes() == content
    assert chosen(problem, device) == 10


def test_stored_parameters_are_only_compared(device, clock, results):
    problem = toy(30, 10)
    tuner.tune(problem, device)
    [path] = results.glob("*.json")
    hostile = edited(lambda stored: stored["candidates"][1]["parameters"].update(speed="1\n#include <x>"))
    path.write_bytes(hostile(path.read_bytes()))
    assert chosen(problem, device) == 30


def test_without_a_writable_folder_the_result_serves_this_process(device, clock, results):
    results.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="cannot keep tuning results.*CLCONV_CACHE_DIR"):
        tuner.tune(toy(30, 10), device)
    assert chosen(toy(30, 10), device) == 10


def test_an_interrupted_search_keeps_the_earlier_winner(device):
    key, setting = store.key_for(toy(1), device, None), Setting("a", "A", 1, "{}")
    store.save(Entry(key, {setting: Measurement("", 1.0, None)}, setting))
    store.save(Entry(key, {}, None))
    assert store.load(key).winner == setting
    store.save(Entry(key, {setting: Measurement("", None, "wrong")}, None))
    assert store.load(key).winner is None


@pytest.mark.thorough
def test_processes_that_write_at_once_lose_nothing(device, results):
    key, context = store.key_for(toy(1), device, None), multiprocessing.get_context("spawn")
    start = context.Barrier(2)
    writers = [context.Process(target=write_entries, args=(results.parent, key, n, start)) for n in "ab"]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        store.load(key)  # half a file would warn
        writers[0].join(0.002)
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert len(store.load(key).measured) == 80


def mutated(data, rng):
    """Either some bytes are changed, or one value anywhere in the JSON is."""
    if rng.random() < 0.4:
        start = rng.randrange(len(data))
        return data[:start] + rng.randbytes(rng.randrange(3)) + data[start + rng.randrange(9) :]
    parent = whole = json.loads(data)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not parent[key] or not isinstance(parent[key], dict | list) or rng.random() < 0.2:
            break
        parent = parent[key]
    parent[key] = rng.choice(
        [None, True, 0, -1, 1, 10**400, 1e308, float("inf"), "", "\ud800\x1b[2J", [], [[]], {}]
    )
    return json.dumps(whole).encode()


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:clconv set tuning results aside")
def test_mutated_files_end_in_a_candidate_or_an_error(device, clock, results, capsys):
    problem, rng, outcomes = toy(30, 10), random.Random(0), set()
    tuner.tune(problem, device)
    [path] = results.glob("*.json")
    good = path.read_bytes()
    for _ in range(150):
        path.write_bytes(mutated(good, rng))
        with suppress(clconv.Error):
            outcomes.add(chosen(problem, device))
        assert main(["cache"]) == 0
        assert "\x1b" not in capsys.readouterr().out
        for aside in results.glob("*.set-aside"):
            aside.unlink()
    assert outcomes == {10, 30}
