"""Tuning results on disk: one JSON file for each key. docs/tuning.md gives the format.

A file appears by rename, so readers need no lock. Nothing in it is ever run or compiled: it can only
point at one of the candidates that an algorithm offers.
"""

import hashlib
import json
import math
import uuid
import warnings
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..core.capabilities import Capabilities
from ..core.features import UNIT_FEATURES
from ..core.problem import Problem
from ..runtime.device import Device, capabilities_of
from ..runtime.files import cache_folder, write_by_rename
from .choice import Choice

VERSION = 1
SET_ASIDE = ".set-aside"
#: All of `Capabilities` but the features, what follows from them or from the driver, and the clock, which some
#: drivers read anew in each process.
LIMITS = (
    "kind", "compute_units", "vector_width", "vector_registers", "local_bytes", "max_group", "max_buffer",
    "max_image",
)  # fmt: skip

#: The 2-D convolutions' parameters that earlier releases stored under other names. For a volume, "depth" is an axis.
_RENAMED = {
    "teams": "warpgroups", "resident": "occupancy", "splits": "split_k", "bundle": "merged_groups", "depth": "tile_k",
    "along_depth": "along_k",
}  # fmt: skip

_MAX_FILE_BYTES = 2**24
_LOCK_SECONDS = 10
#: Results that could not be written still serve this process.
_unsaved: dict[Path, "Entry"] = {}


class Setting(NamedTuple):
    """How a file names a choice."""

    algorithm: str
    #: Tells apart the forms of one algorithm, such as a CPU's and a GPU's.
    form: str
    version: int
    #: As canonical JSON.
    parameters: str

    @classmethod
    def of(cls, choice: Choice) -> "Setting":
        algorithm, parameters = choice.algorithm, _canonical(choice.parameters._asdict())
        return cls(algorithm.name, type(algorithm).__name__, algorithm.version, parameters)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in json.loads(self.parameters).items())
        return f"{self.algorithm}({settings})"


class Measurement(NamedTuple):
    #: A digest of the kernels that were measured.
    kernels: str
    seconds: float | None
    failure: str | None


@dataclass(frozen=True)
class Entry:
    key: dict[str, Any]
    measured: dict[Setting, Measurement]
    #: None if no candidate passed, or if tuning was interrupted.
    winner: Setting | None


class _UnusableError(Exception):
    """A file is damaged, or is of a later format."""


def key_for(problem: Problem, device: Device, algorithm: str | None) -> dict[str, Any]:
    return {
        "problem": problem.tuning_key(), "algorithm": algorithm, "device": device.name,
        "driver": device.driver, "capabilities": _described(capabilities_of(device)),
    }  # fmt: skip


def results_folder() -> Path:
    return cache_folder() / "tuning"


def path_for(key: dict[str, Any]) -> Path:
    return results_folder() / f"{hashlib.sha256(_canonical(key).encode()).hexdigest()[:32]}.json"


def load(key: dict[str, Any]) -> Entry | None:
    path = path_for(key)
    return _unsaved.get(path) or _load(path)


def entries() -> list[Entry]:
    found = (_load(path) for path in sorted(results_folder().glob("[0-9a-f]" * 32 + ".json")))
    return [entry for entry in found if entry]


def save(entry: Entry) -> None:
    """Keeps what other processes have measured meanwhile, and their winner if this entry has none."""
    path = path_for(entry.key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _lock():
            if earlier := _read_or_set_aside(path):
                measured = earlier.measured | entry.measured
                still_stands = earlier.winner and not measured[earlier.winner].failure
                entry = Entry(entry.key, measured, entry.winner or (earlier.winner if still_stands else None))
            write_by_rename(path, json.dumps(as_json(entry), indent=1).encode())
        _unsaved.pop(path, None)
    except OSError as error:
        _unsaved[path] = entry
        warnings.warn(
            f"clconv cannot keep tuning results in {path.parent} ({error.strerror or error}), so they last "
            "only as long as this process; set CLCONV_CACHE_DIR to a writable folder",
            stacklevel=1,
        )


def as_json(entry: Entry) -> dict[str, Any]:
    candidates = [
        setting._asdict() | {"parameters": json.loads(setting.parameters)} | measurement._asdict()
        for setting, measurement in entry.measured.items()
    ]
    winner = list(entry.measured).index(entry.winner) if entry.winner else None
    return {"version": VERSION, "key": entry.key, "winner": winner, "candidates": candidates}


def _load(path: Path) -> Entry | None:
    try:
        return _read(path)
    except OSError:
        return None
    except _UnusableError as fault:
        # Another process may have replaced it since, so look again under the lock.
        with suppress(OSError), _lock():
            return _read_or_set_aside(path)
        warnings.warn(f"clconv ignores the tuning results in {path}: the file {fault}", stacklevel=1)
        return None


def _read_or_set_aside(path: Path) -> Entry | None:
    try:
        return _read(path)
    except FileNotFoundError:
        return None
    except _UnusableError as fault:
        aside = path.rename(path.with_name(f"{path.stem}.{uuid.uuid4().hex[:8]}{SET_ASIDE}"))
        warnings.warn(f"clconv set tuning results aside as {aside}: the file {fault}", stacklevel=1)
        return None


def _read(path: Path) -> Entry:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES)
    try:
        stored = json.loads(data)
        if _typed(stored["version"], int) > VERSION:
            raise _UnusableError(f"has format {stored['version']}, which needs a newer clconv")
        key, index = stored["key"], stored["winner"]
        is_planar = _typed(key["problem"], str).startswith(("conv2d", "conv_transpose2d"))
        renamed = _RENAMED if is_planar else {}
        candidates = [_candidate(renamed, **_typed(candidate, dict)) for candidate in stored["candidates"]]
        winner = None if index is None else dict(enumerate(candidates))[_typed(index, int)][0]
        entry = Entry(key, dict(candidates), winner)
        texts = key["problem"], key["device"], key["driver"], key["algorithm"] or ""
        is_sound = all(type(text) is str for text in texts) and not (
            winner and entry.measured[winner].failure
        )
        if stored["version"] == VERSION and is_sound and path_for(key).name == path.name:
            return entry
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        pass
    raise _UnusableError("is damaged")


def _candidate(
    renamed: dict[str, str], /, algorithm: Any, form: Any, version: Any, parameters: Any, kernels: Any, seconds: Any,
    failure: Any, **later_additions: Any,
) -> tuple[Setting, Measurement]:  # fmt: skip
    parameters = {renamed.get(name, name): value for name, value in _typed(parameters, dict).items()}
    setting = Setting(_typed(algorithm, str), _typed(form, str), _typed(version, int), _canonical(parameters))
    if failure:
        return setting, Measurement(_typed(kernels, str), None, _typed(failure, str))
    if not 0 < seconds < math.inf:
        raise ValueError(seconds)
    return setting, Measurement(_typed(kernels, str), float(seconds), None)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(value)
    return value


def _lock() -> AbstractContextManager[object]:
    """The system releases it when its process dies. Waiting too long raises an OSError."""
    from filelock import FileLock  # slow to import, and most processes only read

    return FileLock(results_folder() / ".lock", timeout=_LOCK_SECONDS)


def _described(capabilities: Capabilities) -> dict[str, Any]:
    limits = {name: getattr(capabilities, name) for name in LIMITS}
    limits["compute_units"] += capabilities.unusable_units  # released files have the driver's count
    # Released files do not list these features, and would no longer be found. A result that needs a missing unit
    # is no candidate, and so is ignored.
    features = sorted(capabilities.features - UNIT_FEATURES.keys())
    return limits | {"max_image": list(capabilities.max_image), "features": features}


def _canonical(value: object) -> str:
    # Cost models may leave NumPy's integers among the parameters.
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=lambda number: number.item())
