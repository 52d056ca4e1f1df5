"""What is known of one device's kernels: which failed, and which passed their check.

Each verdict is a small JSON file beside the binaries. Its name is a digest of the device, the driver and the sources,
so a verdict lapses when any of them changes. A file that is damaged or cannot be written only costs another try.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..core.recipe import Kernel, Launch, Recipe
from .fifo_cache import FifoCache
from .files import kernel_folder, write_by_rename

SUFFIX = ".verdict"
#: Raise it when a change to the checks outdates their verdicts.
_VERSION = 1
_KEPT = 8192
_MAX_FILE_BYTES = 2**16
_MAX_REASON = 600
#: One build or check may be cut short by `kill` or a power cut. A second one is taken for a crash.
_CRASHES = 2


class Subject(NamedTuple):
    """What a verdict is about: building a source, launching a kernel, or the results or speed of a recipe."""

    stage: Literal["build", "launch", "check", "timing"]
    #: That of a build has only a source.
    kernels: frozenset[Kernel]

    @classmethod
    def build(cls, source: str) -> "Subject":
        return cls("build", frozenset([(source, "", ())]))

    @classmethod
    def launch(cls, launch: Launch) -> "Subject":
        return cls("launch", frozenset([launch.identity]))

    @classmethod
    def check(cls, recipe: Recipe) -> "Subject":
        return cls("check", recipe.kernels)


class Verdict(NamedTuple):
    #: Why the kernels cannot be used, as the end of a sentence that starts with their name.
    failure: str | None = None
    #: For kernels that passed their check: the checksums of the binaries that did.
    binaries: str | None = None
    #: How many processes ended in the middle of the build or the check.
    unfinished: int = 0
    #: For a matrix unit's kernels that were timed: whether they beat the plain ones.
    is_faster: bool | None = None


class Verdicts:
    """`digest_of` gives a digest of a source together with the device and its driver."""

    def __init__(self, device: str, driver: str, digest_of: Callable[[str], str]) -> None:
        self._owner, self._digest_of = {"device": device, "driver": driver}, digest_of
        #: This process's own failures are never evicted, or a search for the next choice might not end.
        self._failed: dict[Subject, Verdict] = {}
        self._building_alone = threading.Lock()
        self._known: FifoCache[Subject, Verdict] = FifoCache(_KEPT)
        #: The `Recipe.kernels` with no failure of any stage. A network asks for each of its layers at each new size.
        self._without_failure: FifoCache[frozenset[Kernel], bool] = FifoCache(_KEPT)

    def get(self, subject: Subject) -> Verdict:
        verdict = self._failed.get(subject) or self._known.get(subject)
        return verdict or self._known.remember(subject, _verdict_in(self._path(subject)))

    def first_failure(self, recipe: Recipe) -> tuple[Subject, str] | None:
        """The earliest stage at which the recipe's kernels are known to fail, and why."""
        if recipe.kernels in self._without_failure:
            return None
        launches = recipe.every_launch
        builds = (Subject.build(launch.source) for launch in launches)
        for subject in *builds, *map(Subject.launch, launches), Subject.check(recipe):
            if reason := self.get(subject).failure:
                return subject, reason
        self._without_failure.remember(recipe.kernels, True)
        return None

    def record_failure(self, subject: Subject, reason: str) -> bool:
        """Returns whether this is the first that the process hears of it."""
        verdict = Verdict(failure=one_line(reason))
        self._write(subject, verdict)
        is_new = self._failed.setdefault(subject, verdict) is verdict
        self._without_failure.forget_all()
        return is_new

    def record_pass(self, subject: Subject, binaries: str) -> None:
        self._failed.pop(subject, None)
        self._write(subject, self._known.remember(subject, Verdict(binaries=binaries)))

    def record_timing(self, subject: Subject, *, is_faster: bool) -> None:
        self._write(subject, self._known.remember(subject, Verdict(is_faster=is_faster)))

    @contextmanager
    def watching_for_a_crash(self, subject: Subject) -> Iterator[None]:
        """Leaves a mark on disk during a build or a check. It stays there only if the process ends meanwhile.

        A first mark may be that of a process which is still at work, or of a build beside the one that crashed. So a
        second is left only under a lock, and such builds run one at a time.
        """
        path = self._path(subject)
        with ExitStack() as cleanup:
            if (earlier := _verdict_in(path)).unfinished and subject.stage == "build":
                cleanup.enter_context(self._building_alone)
            if not earlier.failure:
                with suppress(OSError):  # the folder is read-only, or another has the lock
                    if earlier.unfinished:
                        cleanup.enter_context(_second_try())
                    cleanup.callback(_remove_mark, path)
                    self._write(subject, Verdict(unfinished=earlier.unfinished + 1))
            yield

    def _path(self, subject: Subject) -> Path:
        kernels = sorted((self._digest_of(source), *rest) for source, *rest in subject.kernels)
        text = json.dumps([_VERSION, subject.stage, kernels], default=int)
        return kernel_folder() / f"{hashlib.sha256(text.encode()).hexdigest()}{SUFFIX}"

    def _write(self, subject: Subject, verdict: Verdict) -> None:
        with suppress(OSError):  # the compiler has warned of a folder that cannot be written
            write_by_rename(self._path(subject), json.dumps(self._owner | verdict._asdict()).encode())


def stored_failures() -> list[dict[str, str]]:
    """The device, driver and reason of each failure on disk."""
    found = []
    for path in sorted(kernel_folder().glob(f"*{SUFFIX}")):
        if failure := _verdict_in(path).failure:
            owner = {name: one_line(str(_fields(path).get(name))) for name in ("device", "driver")}
            found.append(owner | {"failure": failure})
    return found


def _fields(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        if type(fields := json.loads(file.read(_MAX_FILE_BYTES))) is dict:
            return fields
    return {}


def _verdict_in(path: Path) -> Verdict:
    failure, binaries, unfinished, is_faster = map(_fields(path).get, Verdict._fields)
    if type(failure) is str and failure:
        return Verdict(failure=one_line(failure))
    if type(unfinished) is int and unfinished > 0:
        if unfinished >= _CRASHES and not _is_second_try_running():
            return Verdict(
                "ended the process twice while it was being built or checked", unfinished=unfinished
            )
        return Verdict(unfinished=unfinished)
    if type(is_faster) is bool:
        return Verdict(is_faster=is_faster)
    return Verdict(binaries=binaries if type(binaries) is str else None)


def _second_try() -> AbstractContextManager[object]:
    """A lock that the system releases when its process dies. Entering it raises an OSError if it is taken."""
    from filelock import FileLock  # slow to import, and seldom needed

    return FileLock(kernel_folder() / ".lock", timeout=0)


def _is_second_try_running() -> bool:
    try:
        with _second_try():
            return False
    except OSError as error:
        return isinstance(error, TimeoutError)


def _remove_mark(path: Path) -> None:
    with suppress(OSError):
        if _fields(path).get("unfinished"):
            path.unlink()


def one_line(text: str) -> str:
    """A driver's words, fit for a terminal."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split())[:_MAX_REASON])
