"""Environment variables that turn something on or off."""

import os

from ..core.errors import ArgumentError

_STATES = {"": None} | dict.fromkeys(("0", "false", "no", "off"), False)
_STATES |= dict.fromkeys(("1", "true", "yes", "on"), True)


def switch(name: str) -> bool | None:
    """The variable's state, or None if it is unset or empty."""
    value = os.environ.get(name, "")
    if value.strip().lower() not in _STATES:
        raise ArgumentError(f"{name} is {value!r}; set it to 1 or 0")
    return _STATES[value.strip().lower()]
