"""Turns a model's names into files' names."""

import re
from collections.abc import Sequence

_LONGEST_NAME = 100


def file_names(names: Sequence[str]) -> list[str]:
    """A model's names may hold slashes, and some file systems ignore case."""
    files: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).strip(".")[:_LONGEST_NAME] or "output"
        file, number = plain, 1
        while file.lower() in files:
            number += 1
            file = f"{plain}-{number}"
        files[file.lower()] = file
    return list(files.values())
