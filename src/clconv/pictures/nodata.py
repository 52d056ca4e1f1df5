"""The value that marks a raster's missing pixels, as GDAL's tag and `--nodata` spell it."""

import math
import re

import numpy as np

from clconv.ops.filter.nodata import as_element, matches
from clconv.pictures.model import Pixels

#: How near to a float type's extreme a value printed with six digits lies.
_PRINTED_PRECISION = 5e-6


def parse(text: str) -> float:
    """A whole number stays an int, which keeps all 64 bits. Raises ValueError."""
    if special := re.fullmatch(r"([+-]?)1\.#(INF|QNAN|SNAN|IND)0*", text.strip()):  # Microsoft's C library
        return float(special[1] + ("inf" if special[2] == "INF" else "nan"))
    return int(text) if re.fullmatch(r"\s*[+-]?\d{1,20}\s*", text) else float(text)


def meant_by(value: float, pixels: Pixels) -> float:
    """`value`, or the type's extreme where the pixels hold that and `value` is a short spelling of it.

    Some programs fill with float32's least value, and write it as -3.40282e+38, which is another float.
    """
    if pixels.dtype.kind != "f" or pixels.itemsize < 4:
        return value
    extreme = math.copysign(float(np.finfo(pixels.dtype).max), value)
    is_near = abs(value / extreme - 1) < _PRINTED_PRECISION
    return extreme if is_near and (pixels == extreme).any() else value


def holes(pixels: Pixels, value: float | None) -> Pixels:
    """Where the pixels are missing."""
    element = None if value is None else as_element(value, pixels.dtype)
    return np.zeros(pixels.shape, bool) if element is None else matches(pixels, element)
