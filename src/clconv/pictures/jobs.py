"""Pairs each input with its output, and refuses a pairing that would lose a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from clconv.core.errors import ArgumentError, FileError
from clconv.pictures import formats
from clconv.pictures.formats import Format


class Job(NamedTuple):
    source: Path
    target: Path
    format: Format | None  # None keeps the source's own


def identity(path: Path) -> object:
    """Equal for two names of one file, whether through links or a file system that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def pictures_in(folder: Path, tell: Callable[[str], None]) -> list[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise FileError(f"{folder}: cannot read it: {error.strerror}") from error
    pictures = [entry for entry in entries if formats.by_suffix(entry) and not entry.is_dir()]
    if not pictures:
        raise FileError(f"{folder}: it holds no {formats.NAMES} files (folders within it are not searched)")
    if others := sorted({entry.name for entry in entries} - {entry.name for entry in pictures}):
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        tell(f"{folder}: skipping what is not named as a picture: {', '.join(others[:3])}{more}")
    return pictures


def _sources(inputs: list[Path], tell: Callable[[str], None]) -> list[Path]:
    return [source for path in inputs for source in (pictures_in(path, tell) if path.is_dir() else [path])]


def plan_in_place(inputs: list[Path], tell: Callable[[str], None]) -> list[Job]:
    """Each input is its own output, and is blurred once however it is named. A hard link is a file of its own."""
    once: dict[object, Path] = {}
    for source in _sources(inputs, tell):
        real = Path(os.path.realpath(source))
        once.setdefault((identity(real.parent), real.name.casefold(), identity(real)), source)
    return [Job(source, source, None) for source in once.values()]


def plan(inputs: list[Path], output: str, *, in_place: bool, tell: Callable[[str], None]) -> list[Job]:
    if not output:
        raise ArgumentError("--output is empty: name a file or a folder")
    target = Path(output)
    several = len(inputs) > 1 or inputs[0].is_dir()
    named_as_folder = output.endswith(("/", os.sep)) or target.is_dir()
    if not named_as_folder and not several and target.suffix:
        if not (format := formats.by_suffix(target)):
            raise ArgumentError(
                f"cannot write {target}: name a {formats.NAMES} file, or end a folder's name with /"
            )
        jobs = [Job(inputs[0], target, format)]
    else:
        if target.exists() and not target.is_dir():
            raise ArgumentError(f"{target} is a file, and the output must be a folder here")
        if not named_as_folder and formats.by_suffix(target):
            raise ArgumentError(f"{target} names one file, and several inputs need a folder")
        once = {(identity(source), source.name): source for source in _sources(inputs, tell)}
        jobs = [Job(source, target / source.name, None) for source in once.values()]
    _refuse_losses(jobs, in_place=in_place)
    return jobs


def _refuse_losses(jobs: list[Job], *, in_place: bool) -> None:
    sources = {identity(job.source): job.source for job in jobs if job.source.exists()}
    claimed: dict[object, Path] = {}
    for job in jobs:
        target = identity(job.target)
        if (rival := claimed.setdefault(target, job.source)) != job.source:
            raise ArgumentError(
                f"{rival} and {job.source} would both become {job.target}: use two output folders"
            )
        if target in sources and not (in_place and target == identity(job.source)):
            raise ArgumentError(
                f"the output would replace {sources[target]}: name another, or allow it with --in-place"
            )
