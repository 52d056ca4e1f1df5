"""Writing by rename, so that a file is either whole or as it was."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from clconv.core.errors import FileError
from clconv.runtime.partial_files import renamed_when_complete


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file that takes the place of `path` if the block ends well.

    A link is followed, and a file that is replaced hands on its permissions.
    """
    path = Path(os.path.realpath(path))
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise FileError(f"{path} exists and is not an ordinary file")
    if old and not os.access(path, os.W_OK):
        raise FileError(f"{path} is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not from `tempfile`, whose files ignore the umask.
    partial = path.with_name(f".clconv-{secrets.token_hex(8)}.part")
    with renamed_when_complete(partial, path) as file:
        if old:
            with suppress(OSError):  # FAT and some network drives have no permissions
                partial.chmod(stat.S_IMODE(old.st_mode))
        yield file
        file.flush()
        os.fsync(file.fileno())
