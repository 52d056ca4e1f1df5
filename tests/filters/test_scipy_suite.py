"""The installed SciPy's own tests pass on `clconv.ndimage`, apart from the differences that docs/filters.md lists."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import scipy

RUNNER = Path(__file__).parents[1] / "support" / "scipy_suite.py"
VERSION = ".".join(scipy.__version__.split(".")[:2])
#: The cases that CI runs. Other types, volumes and random sizes would each compile more kernels.
SAMPLE = "--types", "float64,complex128,bool", "-k", "not (axes or Threading or property)"

#: For each difference, the tests that it fails, with the number of their cases.
DIFFERENCES = {
    "integer results are rounded once, and saturated": {
        **dict.fromkeys((f"test_{name}0{n}" for name in ("prewitt", "sobel") for n in (1, 2, 3)), 4),
        **dict.fromkeys(
            (f"test_gaussian_{name}0{n}" for name in ("laplace", "gradient_magnitude") for n in (1, 2)), 1
        ),
        "test_generic_laplace01": 8,
        "test_uniform_filter1d_roundoff_errors": 1,
    },
    "float16 is taken": {"test_gaussian_filter_float16": 1},
    "a dense filter takes a mode for each axis": {"test_correlate_mode_sequence": 1},
}
#: These compare the last bits of floats, so they pass on some devices.
ROUNDING = {"test_gauss03", "test_multiple_modes_sequentially"}
#: The cases that call clconv: all, and those of the sample.
CASES = {"1.17": (3750, 240), "1.18": (3751, 240)}
#: Any version from 1.15 has more than this share of those.
LEAST_SHARE = 0.9


def outcomes_of(folder, *options):
    """The failure of each case that called clconv, or None."""
    report = folder / "report.json"
    done = subprocess.run([sys.executable, RUNNER, report, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return json.loads(report.read_text())


def counts_of(outcomes):
    """The number of cases, and of those that failed for each test. Every failure must be a known one."""
    tests = {case: re.search(r"::(test_\w+)", case)[1] for case, failure in outcomes.items() if failure}
    known = ROUNDING.union(*DIFFERENCES.values())
    assert {case: outcomes[case] for case, test in tests.items() if test not in known} == {}
    return len(outcomes), Counter(test for test in tests.values() if test not in ROUNDING)


def assert_count(found, which):
    if VERSION in CASES:
        assert found == CASES[VERSION][which]
    else:
        assert found > LEAST_SHARE * CASES["1.17"][which]


@pytest.mark.thorough
def test_a_sample_of_the_cases(tmp_path):
    count, failures = counts_of(outcomes_of(tmp_path, *SAMPLE))
    assert_count(count, 1)
    assert failures == {"test_correlate_mode_sequence": 1}


@pytest.mark.slow
def test_every_case(tmp_path):
    count, failures = counts_of(outcomes_of(tmp_path))
    assert_count(count, 0)
    if VERSION in CASES:
        assert failures == {test: count for tests in DIFFERENCES.values() for test, count in tests.items()}


@pytest.mark.slow
def test_under_the_patch_nothing_differs(tmp_path):
    outcomes = outcomes_of(
        tmp_path, "--patch", "--types", "float64,float32,complex128,int32,bool", "-k", "not property"
    )
    assert {case: failure for case, failure in outcomes.items() if failure} == {}
    assert len(outcomes) > 1000
