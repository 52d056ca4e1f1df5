"""Names PyTorch's version as the cause when an untested one breaks what clconv uses of its private interfaces."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..core.errors import Error, UnsupportedError
from .errors import NoGraphError

NEWEST_TESTED = 2, 14


def is_tested() -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST_TESTED


def breakage(fault: Exception) -> UnsupportedError:
    major, minor = NEWEST_TESTED
    return UnsupportedError(
        f"clconv.torch fails with PyTorch {torch.__version__}, which is newer than the {major}.{minor} that it was "
        f"tested with; upgrade clconv, or run pip install 'torch<{major}.{minor + 1}'. "
        f"The failure was {type(fault).__name__}: {fault}"
    )


@contextmanager
def using_internals(except_for: type[Exception] = Error) -> Iterator[None]:
    """For a block that runs none of the user's code, so that an unexpected exception in it is a breakage."""
    try:
        yield
    except (Error, NoGraphError, MemoryError, Warning, except_for):
        raise
    except Exception as fault:
        if is_tested():
            raise
        raise breakage(fault) from fault
