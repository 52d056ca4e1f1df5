"""The cache folder, and writing into it so that no reader sees half a file."""

import atexit
import os
import shutil
import tempfile
import uuid
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from .partial_files import renamed_when_complete


def cache_folder() -> Path:
    chosen = os.environ.get("CLCONV_CACHE_DIR")
    # A container may run as a user who has no home. platformdirs then raises, or in older versions keeps the "~".
    with suppress(RuntimeError):
        return Path(chosen or platformdirs.user_cache_dir("clconv", appauthor=False)).expanduser()
    warnings.warn(
        "clconv finds no home folder, so compiled kernels and tuning results last only as long as this process; "
        "set CLCONV_CACHE_DIR to a writable folder",
        stacklevel=1,
    )
    return temporary_folder()


def kernel_folder() -> Path:
    return cache_folder() / "kernels"


@cache
def temporary_folder() -> Path:
    """A private folder that is deleted when this process exits, but not when a forked child does."""
    folder, owner = tempfile.mkdtemp(prefix="clconv-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in it, once it has been made itself. Asking makes nothing."""
    # Unlike `Path.exists`, this does not raise inside a folder that may not be entered.
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def write_by_rename(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with renamed_when_complete(path.with_name(f".{os.getpid()}-{uuid.uuid4().hex}.partial"), path) as file:
        file.write(data)
