"""Warns when a float16 run has overflowed."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from ..core.layout import Array


def warn_of_overflow(names: Sequence[str], outputs: Sequence[Array], inputs: Iterable[Array]) -> bool:
    """Whether it warned. An infinity or a NaN in an output counts, unless an input has one too."""
    spoilt = [name for name, output in zip(names, outputs, strict=True) if not _is_finite(output)]
    if not spoilt or not all(map(_is_finite, inputs)):
        return False
    warnings.warn(
        f"the output {spoilt[0]!r} holds infinity or NaN, probably because a value passed float16's limit of 65,504; "
        "run the model with dtype='bfloat16' or 'float32'",
        RuntimeWarning,
        stacklevel=3,
    )
    return True


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
