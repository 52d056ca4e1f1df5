"""Matches the arguments of `clconv run` with a model's inputs."""

import os
import zipfile
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ...core.errors import ArgumentError, FileError
from ...pictures.jobs import pictures_in
from .. import terminal
from .names import file_names

_TRUTHS = {"true": 1, "false": 0}


class File(NamedTuple):
    path: Path
    #: For an .npz file, the array's name in it.
    member: str | None = None
    #: Whether it is one of several, each with a run and a folder of outputs to itself.
    names_its_run: bool = False

    def __str__(self) -> str:
        return str(self.path)


class Numbers(NamedTuple):
    values: tuple[int | float, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.values))


class Sample:
    """Made-up values, which will do for timing."""

    def __str__(self) -> str:
        return "sample values"


Source: TypeAlias = File | Numbers | Sample
#: The source of each input, for one run.
Job: TypeAlias = dict[str, Source]


def assign(required: list[str], optional: list[str], arguments: list[str], *, may_sample: bool) -> list[Job]:
    """`optional` are the weights that a feed may replace. With `may_sample`, inputs that are left are made up."""
    named: dict[str, list[Source]] = {}
    paths = []
    for argument in arguments:
        name = max((n for n in required + optional if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.lexists(argument):
            raise ArgumentError(f"{argument} is no file, and names none of the model's inputs {required}")
        if name in named:
            raise ArgumentError(f"the input {name!r} is given twice")
        if name is None:
            paths.append(Path(argument))
        else:
            named[name] = _named(name, argument[len(name) + 1 :])

    left = [name for name in required if name not in named]
    if paths and all(map(_is_archive, paths)):
        runs = [
            _archived(path, left, [n for n in optional if n not in named], len(paths) > 1) for path in paths
        ]
    elif len(left) == 1 and paths:
        runs = [{left[0]: file} for path in paths for file in _files(left[0], path, len(paths) > 1)]
    elif len(paths) == len(left):
        runs = [{}]
        named |= {name: _files(name, path) for name, path in zip(left, paths, strict=True)}
    elif may_sample and not paths:
        runs = [dict.fromkeys(left, Sample())]
    else:
        lacking = f"; give {left} too, as NAME=FILE or NAME=NUMBER" if left and not paths else ""
        raise ArgumentError(
            f"the model takes {len(required)} inputs, {required}, and {len(arguments)} were given{lacking}"
        )

    # Folders for different inputs go side by side, and a single source serves every run.
    counts = sorted({len(runs), *map(len, named.values())} - {1})
    if len(counts) > 1:
        raise ArgumentError(f"the inputs have {counts[0]} and {counts[1]} files; give each as many, or one")
    return [
        runs[run % len(runs)] | {name: sources[run % len(sources)] for name, sources in named.items()}
        for run in range(max(counts, default=1))
    ]


def _named(name: str, text: str) -> list[Source]:
    """A file of that name comes before a number."""
    if not text:
        raise ArgumentError(f"{name}= needs a file or a number after it")
    if not os.path.lexists(text):
        try:
            return [Numbers(tuple(map(_number, text.split(","))))]
        except ValueError:
            pass  # reading it will say that there is no such file
    return _files(name, Path(text))


def _number(text: str) -> int | float:
    """A whole number stays an int, since a float would lose the digits of a large one."""
    try:
        return _TRUTHS[text.lower()] if text.lower() in _TRUTHS else int(text)
    except ValueError:
        return float(text)


def _files(name: str, path: Path, is_one_of_many: bool = False) -> list[Source]:
    if os.path.isdir(path):  # noqa: PTH112 (which, unlike Path's, takes a name that is too long)
        files = pictures_in(path, terminal.complain)
        return [File(file, names_its_run=True) for file in files]
    if _is_archive(path):
        return [_archived(path, [name], [], is_one_of_many)[name]]
    return [File(path, names_its_run=is_one_of_many)]


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not os.path.isdir(path)  # noqa: PTH112


def _archived(path: Path, required: list[str], optional: list[str], is_one_of_many: bool) -> Job:
    """An array has an input's name, or that name as `-o` writes it. A lone array serves a lone input."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise FileError(
            f"{path}: cannot read this .npz file: {getattr(error, 'strerror', None) or error}"
        ) from None
    names, found = required + optional, {}
    for name, plain in zip(names, file_names(names), strict=True):
        if name in members or plain in members:
            found[name] = name if name in members else plain
    if not found and len(required) == len(members) == 1:
        found = {required[0]: members[0]}
    if lacking := [name for name in required if name not in found]:
        raise ArgumentError(
            f"{path} holds {members}, but lacks the inputs {lacking}; add them, or give NAME=FILE"
        )
    return {name: File(path, member, is_one_of_many) for name, member in found.items()}
