"""SciPy's linear filters, rank filters and morphology, with SciPy's arguments: `from clconv import ndimage`.

Each also takes `algorithm` and `device`, and a `Tensor`, a Zarr array or a Dask array as input. The linear filters
take `precision` too. Unlike SciPy's, their integer results are rounded once, with ties to even, and saturated.
`patch` goes the other way, and runs SciPy's own functions on clconv.
"""

import opcode
import sys
from typing import Any

from ..core.errors import Error, UnsupportedError
from .linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    sobel,
    uniform_filter,
    uniform_filter1d,
)
from .morphology import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_opening,
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    morphological_gradient,
    morphological_laplace,
    white_tophat,
)
from .patching import patch
from .rank import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)

__all__ = [
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_opening",
    "black_tophat",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "morphological_gradient",
    "morphological_laplace",
    "patch",
    "percentile_filter",
    "prewitt",
    "rank_filter",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
    "white_tophat",
]


class _MissingAttributeError(UnsupportedError, AttributeError):
    pass


class _MissingImportError(Error, ImportError):
    pass


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # `from ... import name` would replace an AttributeError's message with its own.
    caller = sys._getframe(1)
    is_import = caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
    raise (_MissingImportError if is_import else _MissingAttributeError)(
        f"clconv.ndimage does not implement {name}; take it from scipy.ndimage. It has {', '.join(__all__)}"
    )


def __dir__() -> list[str]:
    return __all__
