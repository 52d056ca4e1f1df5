"""Runs the installed SciPy's own tests of filters and morphology, with clconv's functions in SciPy's place.

    python tests/support/scipy_suite.py REPORT.json [--types float64,...] [--patch] [pytest's options]

The report has the outcome of each case that called clconv. The wording of errors and warnings is not compared.
With --types, a case is left out as soon as it filters from or to another type, since each pair compiles kernels.
With --patch, SciPy's own functions run under `clconv.ndimage.patch()`, which then takes even the smallest arrays.
"""

import argparse
import inspect
import json
import os
import re
import sys
import tempfile
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from scipy._lib import _array_api

import clconv.ndimage
from clconv.ndimage import patching, routines

FILES = [
    Path(scipy.ndimage.__file__).parent / "tests" / f"test_{name}.py" for name in ("filters", "morphology")
]
#: The slow cases of functions that clconv lacks.
OTHERS = "vectorized", "distance_transform"


class Substitution:
    """A plugin of pytest."""

    def __init__(self, types):
        self.outcomes = {}
        self._types, self._has_called = types, False

    def pytest_configure(self):
        # SciPy's tests look up each function in this table, from version 1.17.
        table = getattr(_array_api, "xp_capabilities_table", {})
        for name in set(clconv.ndimage.__all__) & set(scipy.ndimage.__all__):
            theirs = getattr(scipy.ndimage, name)
            setattr(scipy.ndimage, name, ours := self._noting(getattr(clconv.ndimage, name)))
            if theirs in table:
                table[ours] = table[theirs]
        pytest.raises, pytest.warns = _in_any_words(pytest.raises), _in_any_words(pytest.warns)

    def _noting(self, function):
        signature = inspect.signature(function)

        @wraps(function)
        def noted(*arguments, **keywords):
            given = signature.bind(*arguments, **keywords).arguments
            if self._types and not _types_of(given) <= self._types:
                pytest.skip("another type")
            self._has_called = True
            return function(*arguments, **keywords)

        return noted

    def pytest_collection_modifyitems(self, items):
        def is_wanted(item):
            named_types = set(re.findall(r"(?:u?int|float|complex)\d+", item.name.partition("[")[2]))
            is_of_other_type = self._types and not named_types <= self._types
            return not is_of_other_type and not any(word in item.nodeid.lower() for word in OTHERS)

        items[:] = filter(is_wanted, items)

    def pytest_runtest_setup(self):
        self._has_called = False

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and self._has_called and not report.skipped:
            crash = getattr(report.longrepr, "reprcrash", None)
            failure = None if report.passed else crash.message if crash else str(report.longrepr)
            self.outcomes[report.nodeid.rpartition("/")[2]] = failure


class Patching(Substitution):
    def pytest_configure(self):
        patching._WORTH_LAUNCHING = patching._WORTH_PLANNING = 0
        patching._WORTH_LOADING = patching._WORTH_COMPILING = 0
        patching._BUS_RATE = patching._REORDER_RATE = np.inf
        routines._LEAST_ROW = routines._LEAST_LINES = 1
        self._counts = clconv.ndimage.patch().counts

    def pytest_runtest_logreport(self, report):
        self._has_called = self._counts.pop("clconv", 0) > 0 or report.failed
        super().pytest_runtest_logreport(report)


def _types_of(arguments):
    found = {np.asarray(arguments["input"]).dtype.name} if "input" in arguments else set()
    if (output := arguments.get("output")) is not None:
        found.add((output.dtype if isinstance(output, np.ndarray) else np.dtype(output)).name)
    return found


def _in_any_words(expectation):
    @wraps(expectation)
    def lenient(*arguments, match=None, **keywords):
        return expectation(*arguments, **keywords)

    lenient.__dict__.update(vars(expectation))
    return lenient


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", type=lambda name: Path(name).resolve())
    parser.add_argument("--types", type=lambda names: set(names.split(",")))
    parser.add_argument("--patch", action="store_true")
    options, rest = parser.parse_known_args()
    plugin = (Patching if options.patch else Substitution)(options.types)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # away from this project's settings, and a place for Hypothesis's files
        settings = Path(folder, "pytest.ini")
        settings.write_text("[pytest]\n")
        root = Path(scipy.__file__).parent
        fixed = [
            "-c",
            settings,
            "--rootdir",
            root,
            "--confcutdir",
            root,
            "-p",
            "no:cacheprovider",
            "-q",
            "--tb=line",
        ]
        status = pytest.main([*map(str, [*fixed, *FILES]), *rest], plugins=[plugin])
        os.chdir(root)
    options.report.write_text(json.dumps(plugin.outcomes, indent=1))
    return 0 if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else int(status)


if __name__ == "__main__":
    sys.exit(main())
