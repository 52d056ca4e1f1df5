"""Keeps the disk caches of pyopencl and PoCL from failing where the home folder is read-only or missing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from .files import cache_folder, is_writable, temporary_folder


class _InvokerCache(dict[Any, Any]):
    """A dict with the one further method that pyopencl calls on its `WriteOncePersistentDict`."""

    store_if_not_present = dict.setdefault


def keep_invokers_in_memory(pyopencl: Any) -> None:
    """For each `Kernel`, pyopencl generates an invoker in Python, and keeps it in a database in the home folder.

    It opens the database when it imports `pyopencl.invoker`, and has no setting for this cache alone.
    `PYOPENCL_NO_CACHE` is read only once, and would also take the cache of programs from the user's own pyopencl code.
    """
    setting, pyopencl._PYOPENCL_NO_CACHE = pyopencl._PYOPENCL_NO_CACHE, True
    try:
        invoker: Any = import_module("pyopencl.invoker")
        invoker.invoker_cache = _InvokerCache()
    finally:
        pyopencl._PYOPENCL_NO_CACHE = setting


def pocl_cache_setting() -> dict[str, str]:
    """The environment that PoCL needs, if any. It compiles through files, and lists no device without a folder."""
    if "POCL_CACHE_DIR" in os.environ or os.name != "posix" or is_writable(_pocl_default_folder()):
        return {}
    try:
        ours = cache_folder() / "pocl"
        return {"POCL_CACHE_DIR": str(ours if is_writable(ours) else temporary_folder() / "pocl")}
    except OSError:  # not even a temporary folder can be made, and the other drivers need none
        return {}


@contextmanager
def writable_pocl_cache() -> Iterator[None]:
    """PoCL reads its setting once, when its devices are first listed, so the variable is set only meanwhile."""
    os.environ.update(setting := pocl_cache_setting())
    try:
        yield
    finally:
        for name in setting:
            del os.environ[name]


def _pocl_default_folder() -> Path:
    """As `pocl_cache_init_topdir` in PoCL's pocl_cache.c chooses it."""
    home = os.environ.get("HOME")
    base = os.environ.get("XDG_CACHE_HOME") or ("/tmp" if home is None else f"{home}/.cache")
    return Path(base, "pocl", "kcache")
