"""`clconv cache`: shows or clears compiled kernels and tuning results."""

import re
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import ArgumentError, FileError
from . import terminal

if TYPE_CHECKING:
    from ..planning.store import Entry

#: The names of the files that may be deleted. The folder may hold a user's other files too.
_OUR_FILES = re.compile(
    r"[0-9a-f]{64}\.(bin|verdict)|[0-9a-f]{32}\.(json|[0-9a-f]{8}\.set-aside)|\.(\d+-)?[0-9a-f]{32}\.partial"
    r"|[0-9a-f]{2}\.shortlists"
)


class Part(StrEnum):
    kernels = "kernels"
    tuning = "tuning"
    verdicts = "verdicts"


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the kernels and the tuning results.")
    ] = False,
    only: Annotated[Part | None, typer.Option("--only", help="What --clear deletes.")] = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Show or clear the compiled kernels and the tuning results."""
    from ..planning import store
    from ..planning.shortlists import shortlists_folder
    from ..runtime import verdicts
    from ..runtime.files import cache_folder, kernel_folder
    from ..runtime.memory import readable_size

    if only and not clear:
        raise ArgumentError("--only goes with --clear")
    folders = {Part.kernels: kernel_folder(), Part.tuning: store.results_folder()}
    deleted = [path for part in folders if clear and only in (None, part) for path in _files(folders[part])]
    deleted += _files(shortlists_folder()) if clear and only in (None, Part.kernels) else []
    if only == Part.verdicts:
        deleted = [path for path in _files(kernel_folder()) if path.suffix == verdicts.SUFFIX]
    for path in deleted:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise FileError(f"cannot delete {path}: {error.strerror}") from None

    results = sorted(map(_described, store.entries()), key=lambda r: (r["device"], r["driver"], r["problem"]))
    kernels = [path for path in _files(kernel_folder()) if path.suffix == ".bin"]
    report: dict[str, Any] = {
        "folder": str(cache_folder()),
        "deleted": len(deleted),
        "kernels": {"count": len(kernels), "bytes": sum(map(_size, kernels))},
        "failed_kernels": verdicts.stored_failures(),
        "tuning": results,
        "set_aside": [str(path) for path in _files(store.results_folder()) if path.suffix == store.SET_ASIDE],
    }
    if json:
        terminal.print_json(report)
        return
    lines = [f"Folder: {report['folder']}", *[f"Deleted files: {len(deleted)}"] * clear]
    lines.append(f"Compiled kernels: {len(kernels)}, {readable_size(report['kernels']['bytes'])}")
    lines += [
        "  Passed over on {device} ({driver}): one that {failure}".format_map(f)
        for f in report["failed_kernels"]
    ]
    lines.append(f"Tuning results: {len(results)}")
    for result in results:
        if (heading := f"{result['device']} ({result['driver']})") not in lines:
            lines.append(heading)
        outcome = f"{result['seconds'] * 1e3:.3f} ms, {result['winner']}" if result["winner"] else "no winner"
        named = f", algorithm={result['algorithm']}" if result["algorithm"] else ""
        lines.append(f"  {result['problem']}{named}")
        lines.append(f"    {outcome}; {result['tried']} tried, {result['failed']} failed")
    lines += [f"Set aside: {path}" for path in report["set_aside"]]
    print(*map(terminal.printable, lines), sep="\n")


def _described(entry: "Entry") -> dict[str, Any]:
    return entry.key | {
        "winner": entry.winner and str(entry.winner),
        "seconds": entry.winner and entry.measured[entry.winner].seconds,
        "tried": len(entry.measured),
        "failed": sum(measurement.failure is not None for measurement in entry.measured.values()),
    }


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if _OUR_FILES.fullmatch(path.name))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise FileError(f"cannot list {folder}: {error.strerror}") from None


def _size(path: Path) -> int:
    with suppress(OSError):  # another process may have deleted it
        return path.stat().st_size
    return 0
