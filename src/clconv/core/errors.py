"""Every error derives from `Error` and from the built-in that a caller would expect."""


class Error(Exception):
    """The base of everything that clconv raises."""


class ArgumentError(Error, ValueError):
    """An argument has the right type and a wrong value."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type."""


class UnsupportedError(Error, NotImplementedError):
    """The request makes sense, but this device or algorithm cannot serve it."""


class OutOfMemoryError(Error, MemoryError):
    """The request needs more memory than the device has."""


class DeviceError(Error, RuntimeError):
    """No device is usable, or its driver failed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in clconv's folder"
        )
