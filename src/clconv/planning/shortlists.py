"""Keeps the cost models' best candidates for a network's layers on disk. Ranking them is much of a cached start.

A shortlist follows from the problem, the device's capabilities and clconv's own files, and its key covers all three.
Tuning results and failed kernels are no part of it. There are 256 files of at most `_LINES` lines, each line with a
key, a checksum and a shortlist as JSON. A line that is damaged or lost only costs another ranking.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import cache, lru_cache
from pathlib import Path

from ..core.capabilities import Capabilities
from ..core.problem import Problem
from ..runtime.files import cache_folder, write_by_rename
from .choice import Choice, default_choices
from .reuse import close_to_best

_LINES = 32
_PACKAGE = Path(__file__).parents[1]
#: The code that a ranking depends on.
_FOLDERS = "core", "ops", "planning"


def shortlists_folder() -> Path:
    return cache_folder() / "shortlists"


def shortlist(problem: Problem, device: Capabilities) -> list[Choice]:
    """The default choices that are close to the best, which comes first. It may be empty."""
    # The key holds the problem's repr, which for our own dataclasses says all that an algorithm can see.
    if not (is_dataclass(problem) and type(problem).__module__.startswith("clconv.") and _installation()):
        return list(close_to_best(default_choices(problem, device), device))
    key = _digest(_installation() + _described(device) + repr(problem))
    path, lines = shortlists_folder() / f"{key[:2]}.shortlists", []
    with suppress(OSError):
        lines = path.read_text("ascii", "replace").splitlines()
    for line in lines:
        if line.startswith(key) and line == _line(key, text := line.split(" ", 2)[-1]):
            return _decoded(text, problem)
    found = list(close_to_best(default_choices(problem, device), device))
    with suppress(OSError, TypeError, ValueError, LookupError):  # the compiler warns of a read-only folder
        if _decoded(text := _encoded(found, problem), problem) == found:
            kept = [line for line in lines if not line.startswith(key)][1 - _LINES :]
            write_by_rename(path, "\n".join([*kept, _line(key, text)]).encode("ascii", "replace"))
    return found


def _encoded(choices: list[Choice], problem: Problem) -> str:
    algorithms = list(problem.algorithms())
    rows = [
        (
            algorithms.index(c.algorithm),
            (kind := type(c.parameters)).__module__,
            kind.__name__,
            c.parameters,
            c.seconds,
        )
        for c in choices
    ]
    return json.dumps(rows, default=lambda number: number.item())  # NumPy's scalars


def _decoded(text: str, problem: Problem) -> list[Choice]:
    algorithms = problem.algorithms()  # which also imports the modules that define their parameters
    return [
        Choice(algorithms[index], vars(sys.modules[module])[name]._make(values), seconds)
        for index, module, name, values, seconds in json.loads(text)
    ]


def _line(key: str, text: str) -> str:
    return f"{key} {_digest(key + text)} {text}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


@lru_cache(maxsize=16)
def _described(device: Capabilities) -> str:
    """Without the clock, which some drivers read anew in each process."""
    return repr(asdict(device) | {"clock_hz": None, "features": sorted(device.features)})


@cache
def _installation() -> str:
    """A digest of the files' paths, sizes and times. It is empty if they are not there, as in a frozen application."""
    with suppress(OSError):
        files = sorted(file for folder in _FOLDERS for file in _files(_PACKAGE / folder))
        with_version = (_PACKAGE / "__init__.py").read_bytes()
        return _digest(repr((with_version, files))) if Path(__file__).is_file() else ""
    return ""


def _files(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__":
            yield from _files(entry.path)
