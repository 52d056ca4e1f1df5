"""TIFF, page by page.

Pages keep their order and descriptions, so ImageJ's and OME's metadata stay true as they stand,
unless the recording was stopped early.
"""

from clconv.pictures.tiff.reader import read
from clconv.pictures.tiff.writer import write

__all__ = ["read", "write"]
