"""`clconv check`, on the real driver and on stand-ins for faulty ones."""

import getpass
import json
import os
import platform
import re
import signal
import sys
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.cli import main
from clconv.cli.checkup import cases, process, supervisor
from clconv.cli.checkup.jobs import JOBS
from clconv.cli.checkup.privacy import Redactor
from clconv.cli.checkup.records import Case, Family
from clconv.cli.checkup.samples import SAMPLES
from clconv.core.architectures import HOPPER
from clconv.core.features import FEATURES, UNIT_FEATURES
from clconv.core.problem import Problem
from clconv.ops.conv.forward import algorithms as forward
from clconv.planning.choice import choices
from clconv.planning.ranking import ranked
from clconv.runtime.device import capabilities_of, new_compiler, restricted
from clconv.runtime.verdicts import Subject

UUID = "GPU-5fd4f087-86f3-7a43-b711-4771313afc50"

#: A worker without a driver. `FAULTS` says what it does in place of answering a request that holds some words.
STAND_IN = """
    import json, os, sys, time
    cases = [["matmul", "first", "float32", None], ["matmul", "first", "float32", "other"]]
    cases += [["pools", title, "float16", None] for title in "abcde"]
    device = {"index": 0, "name": "Toy \\x1b[2J", "kind": "gpu", "driver": "1.0", "memory": 2**30}
    values = {"list": [device], "open": device, "cases": cases, "check": ["right"], "time": [1, 5e10]}
    print("a library's greeting")
    for line in sys.stdin:
        answer = {"value": values.get(json.loads(line)[0])}
        exec(next((code for words, code in FAULTS.items() if all(w in line for w in words.split())), ""))
        print(json.dumps(answer), flush=True)
"""


@pytest.fixture
def check(capsys, monkeypatch, tmp_path):
    """Runs the command with an empty cache. Each worker first runs `prelude`."""
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run(line, prelude=None, faults=None):
        if faults is not None:
            code = f"FAULTS = {faults!r}\n{textwrap.dedent(STAND_IN)}"
            monkeypatch.setattr(process, "_COMMAND", (sys.executable, "-S", "-c", code))
        elif prelude:
            code = f"{textwrap.dedent(prelude)}\nfrom clconv.cli.checkup import worker\nworker._serve()"
            monkeypatch.setattr(process, "_COMMAND", (sys.executable, "-c", code))
        status = main(["check", *line.split()])
        out, err = capsys.readouterr()
        assert not list(tmp_path.glob("clconv-check-*"))
        return SimpleNamespace(status=status, out=out, err=err, json=out.startswith("{") and json.loads(out))

    return run


def statuses(report):
    return [found["status"] for found in report["checks"]]


@pytest.mark.thorough
def test_every_family_is_right(check, device):
    result = check("--json")
    report = result.json
    assert [found for found in report["checks"] if found["status"] != "right"] == []
    assert (result.status, result.err, report["defaults_are_right"]) == (0, "", True)
    assert {found["family"] for found in report["checks"]} == set(Family)
    assert all(found["flops"] or found["bytes_per_second"] for found in report["checks"])
    assert (report["device"]["name"], report["device"]["driver"]) == (device.name, device.driver)
    assert report["device"]["features"] == sorted(capabilities_of(device).features)
    assert report["device"]["limits"]["max_group"] == capabilities_of(device).max_group
    assert {"clconv", "python", "system", "pyopencl"} <= report["versions"].keys()


@pytest.mark.thorough
def test_a_driver_that_crashes_and_is_wrong(check, cpu, tmp_path, monkeypatch):
    """Nothing else checks the kernels here, and the user's cache says that none of them can even be built."""
    monkeypatch.setenv("CLCONV_CHECK", "0")
    compiler = new_compiler(cpu)
    problem = cases._work_of(Case("pools", "3x3 maximum", "float32"), cpu)
    for source in ranked(problem, cpu)[0].recipe(problem, capabilities_of(cpu)).sources:
        compiler.verdicts.record_failure(Subject.build(source), f"does not build: {tmp_path}/k.cl")
    stored = sorted((tmp_path / "cache").rglob("*"))
    prelude = f"""
        import dataclasses, getpass, os, platform, sys
        from clconv.ops.pool import direct, rows
        real_direct, real_rows = direct.Direct.recipe, rows.Rows.recipe

        def crashing(self, problem, *rest):
            if problem.dtype == "float16":
                print(getpass.getuser(), "on", platform.node(), os.environ["CLCONV_CACHE_DIR"], "{UUID}", flush=True)
                os.abort()
            return real_direct(self, problem, *rest)

        direct.Direct.recipe = crashing
        rows.Rows.recipe = lambda self, problem, *rest: real_rows(self, dataclasses.replace(problem, kind="max"), *rest)
    """
    result = check(f"--json --only pools --device {clconv.devices().index(cpu)}", prelude)
    right, crashed, wrong, *others = result.json["checks"]
    assert statuses(result.json) == ["right", "crashed", "wrong", *["right"] * len(others)]
    assert (result.status, result.err) == (1, "clconv: 2 of 4 defaults are not right\n")
    assert (right["passed_over"], right["seconds"] > 0) == ([], True)
    assert re.match(r"the process .*, after printing: <\w+> on <host> <path> (GPU-)?<id>", crashed["cause"])
    assert wrong["kernel"].startswith("rows(")
    assert result.json["remembered_failures"] == ["does not build: <path>"]
    assert sorted((tmp_path / "cache").rglob("*")) == stored


@pytest.mark.thorough
def test_a_kernel_that_was_passed_over_is_reported(check, cpu, monkeypatch):
    monkeypatch.setenv("CLCONV_CHECK", "1")
    prelude = """
        import dataclasses
        from clconv.ops.pool.rows import Rows
        real = Rows.recipe
        Rows.recipe = lambda self, problem, *rest: real(self, dataclasses.replace(problem, kind="max"), *rest)
    """
    result = check(f"--only pools --device {clconv.devices().index(cpu)}", prelude)
    assert result.status == 0
    assert "works, by a next choice" in result.out
    assert re.search(r"passed over on pools, 3x3 mean.*: rows\(.* is wrong", result.out)
    assert "Warning" not in result.out


def test_a_wrong_element_of_a_job_is_found(device):
    job = next(job for job in JOBS if job.title == "means of columns")

    def spoilt(x):
        [means] = job.reference(x)
        return [means + 1e-3 * (np.arange(means.size) == 700)]

    assert cases._job_fault(job, "float32", device) is None
    assert cases._job_fault(job._replace(reference=spoilt), "float32", device).endswith("at (700,)")


def test_plain_words(check):
    result = check("", faults={})
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines()[:5] == [
        "Toy \\x1b[2J (gpu, 1.0)",
        "",
        "family  result          speed of the default",
        "matmul  works (2 of 2)  50 GFLOP/s in float32",
        "pools   works (5 of 5)  50 GFLOP/s in float16",
    ]
    assert "Everything works. 7 of 7 cases were right" in result.out
    assert re.search(r"matmul +first +float32 +other +right +50 GFLOP/s", check("--all", faults={}).out)


def test_only_a_default_decides_the_exit_status(check):
    result = check("", faults={"check other": "os._exit(3)"})
    assert result.status == 0
    assert "The algorithm other crashes the driver on matmul, first, in float32" in result.out
    assert "Every default is right" in result.out
    result = check("", faults={'check "c"': "answer = {'error': 'no room'}", 'time "d"': "os._exit(3)"})
    assert result.status == 1
    assert "pools   DOES NOT WORK (3 of 5)" in result.out
    assert "The default fails on pools, c, in float16: no room" in result.out
    assert "when it was timed, the process ended with status 3" in result.out


@pytest.mark.thorough
def test_a_driver_that_hangs_is_given_up(check, monkeypatch):
    monkeypatch.setattr(process, "PATIENCE_SECONDS", 2)
    monkeypatch.setattr(supervisor, "_MOST_HANGS", 2)
    result = check("--json", faults={"check pools": "time.sleep(100)"})
    assert (result.status, statuses(result.json)) == (
        1,
        ["right", "not run", "hung", "hung", *["not run"] * 3],
    )


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_leaves_no_worker_and_no_folder(check, tmp_path, request, name, status):
    # A shell starts a background job with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    note = tmp_path / "pid"
    fault = f"open({str(note)!r}, 'w').write(str(os.getpid())); os.kill(os.getppid(), {int(getattr(signal, name))})"
    try:
        found = check("", faults={'check "b"': f"{fault}; time.sleep(100)"}).status
    except SystemExit as ending:
        found = ending.code
    assert found == status
    assert not list(tmp_path.glob("clconv-check-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(note.read_text()), 0)


def test_a_device_that_takes_one_process_at_a_time(check, monkeypatch):
    monkeypatch.setattr(supervisor, "usable_cores", lambda: 4)
    monkeypatch.setattr(supervisor, "_DEVICE_BYTES_FOR_A_WORKER", 1)
    busy = {"start": "answer = {'error': 'it is busy'}"}
    assert statuses(check("--json", faults=busy).json) == ["right"] * 7
    result = check("--json", faults=busy | {'check "d"': "os._exit(1)"})
    assert result.json["checks"][-1]["cause"] == "the device could not be opened again: it is busy"
    assert result.status == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("os._exit(9)", "a driver crashed before any kernel was checked: the process ended with status 9"),
        ("answer = {'error': 'no usable device (/opt/jo/x.so)'}", "no usable device (<path>)"),
    ],
)
def test_a_device_that_does_not_open_still_gets_a_report(check, fault, cause):
    result = check("--json", faults={"open": fault})
    assert (result.status, result.err) == (1, f"clconv: {cause}\n")
    assert (result.json["error"], result.json["device"], result.json["defaults_are_right"]) == (
        cause,
        None,
        False,
    )
    assert result.json["devices"][0]["driver"] == "1.0"


def test_a_crash_while_the_defaults_are_found_costs_no_case(check):
    result = check("--json", faults={"cases true": "os._exit(9)"})
    assert statuses(result.json) == ["right"] * 7
    assert re.match(r"the defaults could not be listed.*status 9", *result.json["warnings"])


def test_bad_options(check):
    result = check("--only abacus")
    assert (result.status, "'abacus' is not one of" in result.err) == (2, True)
    result = check("--json --device abacus")
    assert (result.status, result.out, "'abacus' matches none of" in result.err) == (1, "", True)


def test_a_new_algorithm_joins_by_itself(device, monkeypatch):
    novel = SimpleNamespace(
        name="novel",
        version=1,
        ranks=(2,),
        can_run_backwards=False,
        refusal=lambda problem, device: None,
        candidates=lambda *_: (),
    )
    before = cases.listed(device)
    monkeypatch.setattr(forward, "ALGORITHMS", (*forward.ALGORITHMS, novel))
    found = [case for case in cases.listed(device) if case not in before]
    assert found == [Case("convolution", "3x3", dtype, "novel") for dtype in ("float32", "float16")]


def test_the_samples_reach_every_algorithm(device):
    """Between them, a CPU and a GPU with every feature run each algorithm of each family."""
    roomy = {"max_group": 1024, "local_bytes": 224 * 1024, "has_barriers": True, "max_image": (16384, 16384)}
    reached, known = set(), set()
    hopper = frozenset(FEATURES.keys() - UNIT_FEATURES.keys() | {"mma_k8"})
    for kind, width, features in ("cpu", 8, frozenset({"float64"})), ("gpu", 1, hopper):
        limits = replace(
            capabilities_of(device),
            kind=kind,
            vector_width=width,
            features=features,
            architecture=HOPPER,
            **roomy,
        )
        variant = restricted(device)
        variant._backend.capabilities = limits
        variant._backend.caches.has_timed_unit = True  # so that no kernel runs
        for case in cases.listed(variant):
            problem = cases._work_of(case, variant)
            if isinstance(problem, Problem):
                reached.add((type(problem), case.algorithm or ranked(problem, variant)[0].algorithm.name))
                known |= {(type(problem), algorithm.name) for algorithm in problem.algorithms()}
    assert reached == known


def test_no_candidate_passes_apples_limit_on_parameters(gpu):
    limits = replace(capabilities_of(gpu), features=frozenset({"images", "subgroups", "subgroup_shuffle"}))
    for sample in SAMPLES:
        problem = sample.problem(gpu, np.dtype(sample.dtypes[0].replace("64", "32")), 1)
        for choice in {choice.algorithm: choice for choice in choices(problem, limits)}.values():
            recipe = choice.recipe(problem, limits)
            assert max(launch.parameter_count for launch in recipe.launches) <= 31, choice
            assert all(packed.launch.parameter_count < 31 for packed in recipe.packed), choice


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jo/.cache/pocl/a.cl:12:3: error: x / y", "<path>:12:3: error: x / y"),
        ("in '/mnt/My Secret Project/k.cl', line 3", "in '<path>', line 3"),
        (r'"C:\Users\Jo Doe\AppData\Local\Temp\OCL1.cl", line 2', '"<path>", line 2'),
        (r"cannot open \\fileserver\share\x.dll", "cannot open <path>"),
        ("-I/home/jo/include and file:///var/folders/zz/T/x", "-I<path> and file:<path>"),
        ("no ~/work/x, or ~someone/y", "no <path>, or <path>"),
        ("JO at Jos-Laptop.example.org, jos-laptop, pocl_jo", "<user> at <host>, <host>, pocl_<user>"),
        (f"{UUID} fell off the bus", "GPU-<id> fell off the bus"),
        ("Serial Number: 1654922006536, S/N AB-12, 00:1a:2b:3c:4d:5e", "<id>, <id>, <id>"),
        ("built by a.b@example.org", "built by <address>"),
        ("a major job in ops/conv/gemm.cl:7 at 5 GB/s // (a)/b", None),
        ("AMD Radeon RX 7900 XTX (radeonsi, navi31, LLVM 19.1.7) 31.0.101.5186 gfx90a:sramecc+:xnack-", None),
    ],
)
def test_nothing_personal_is_left(text, expected, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "jo")
    monkeypatch.setattr(platform, "node", lambda: "Jos-Laptop.example.org")
    monkeypatch.setattr(Path, "home", lambda: Path("/home/jo"))
    assert Redactor()({"jo": [text, 3]}) == {"jo": [expected or text, 3]}
