"""clconv's errors for bad arguments, joined with the built-in type that SciPy raises for the same mistake."""

import numpy as np

from ..core.errors import ArgumentError, ArgumentTypeError


class RuntimeValueError(ArgumentError, RuntimeError):
    """A wrong value, for which SciPy raises RuntimeError."""


class RuntimeTypeError(ArgumentTypeError, RuntimeError):
    """A wrong type, for which SciPy raises RuntimeError."""


class ValueTypeError(ArgumentTypeError, ValueError):
    """A wrong type, for which SciPy raises ValueError."""


class AxisError(np.exceptions.AxisError, ArgumentError):
    """An axis that the array does not have."""

    def __str__(self) -> str:
        """NumPy's own reads slots, which Dask's pickles of exceptions leave out."""
        return str(self.args[0])
