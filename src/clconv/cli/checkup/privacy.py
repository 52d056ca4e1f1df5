"""Removes what could identify a person or a machine from the text of drivers, errors and warnings."""

import getpass
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

#: Within a path, a name ends at white space, a quote, a bracket, or the colon before a line's number.
_NAME = r"""[^\s/\\:;,'"`<>|()\[\]]"""
#: A folder's name may hold a few spaces, if the path goes on after it.
_REST_OF_PATH = rf"(?:{_NAME}*(?: {_NAME}+){{0,3}}[/\\]+)*{_NAME}*"
_STARTS_OF_PATHS = rf"(?<![\w.])[a-z]:[/\\]+|\\\\(?={_NAME})|(?<![\w)\]])(?:~{_NAME}*|\.\.)?/+(?=[\w.~])"
_HEX = "[0-9a-f]"
_IDENTIFIERS = {
    rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}|(?<!{_HEX}){_HEX}{{32,}}|\bGPU-{_HEX}{{16}}": "<id>",
    rf"\b{_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5}}\b": "<id>",  # a network card's address
    r"\b(?:serial(?:[ _-]?(?:number|no\.?))?|s/n|[ul]uid|unique[ _]id)\W{1,4}[\w-]*\d[\w-]*": "<id>",
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*": "<address>",
}
_FOLDER_VARIABLES = "HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME", "CLCONV_CACHE_DIR"
_USER_VARIABLES = "USER", "LOGNAME", "USERNAME", "SUDO_USER"
_HOST_VARIABLES = "HOSTNAME", "COMPUTERNAME", "USERDOMAIN"


class Redactor:
    """It knows this process's user, host and folders. It also removes any other absolute path or identifier."""

    def __init__(self) -> None:
        folders = _found(_FOLDER_VARIABLES, Path.home, Path.cwd, tempfile.gettempdir, lambda: sys.prefix)
        known = [f"{re.escape(folder)}(?!{_NAME})" for folder in folders if Path(folder).name]
        users = _found(_USER_VARIABLES, getpass.getuser, lambda: Path.home().name)
        hosts = _found(_HOST_VARIABLES, platform.node, lambda: platform.node().split(".")[0])
        patterns = {f"(?:{'|'.join([*known, _STARTS_OF_PATHS])}){_REST_OF_PATH}": "<path>", **_IDENTIFIERS}
        # A host's name often holds its user's, and so goes first.
        for names, mark in (hosts, "<host>"), (users, "<user>"):
            patterns |= {rf"(?<![^\W_]|<){re.escape(name)}(?![^\W_])": mark for name in names}
        self._rules = [(re.compile(pattern, re.IGNORECASE), mark) for pattern, mark in patterns.items()]

    def __call__(self, value: Any) -> Any:
        """`value` with each of its strings redacted, at any depth. The keys of a dict stay."""
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        for pattern, mark in self._rules if isinstance(value, str) else ():
            value = pattern.sub(mark, value)
        return value


def _found(variables: tuple[str, ...], *sources: Callable[[], object]) -> list[str]:
    """The values of the variables and of the sources, longest first."""

    def values() -> Iterator[str]:
        yield from (os.environ.get(name, "") for name in variables)
        for source in sources:
            with suppress(
                OSError, KeyError, RuntimeError, ImportError
            ):  # a container's user may have no name
                yield str(source())

    return sorted({value.rstrip("/\\") for value in values()} - {""}, key=len, reverse=True)
