"""The cache folder, and writing into it so that no reader sees half a file."""

import os
import uuid
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("CLCONV_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("clconv", appauthor=False)


def write_by_rename(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, process_id: int) -> None:
    """Those of a process that was killed as it wrote."""
    for path in folder.glob(f".{process_id}-*.partial"):
        path.unlink(missing_ok=True)
