"""A rule writes one ATen operator in the engine's terms. Each module here adds some to `RULES`."""

from . import arithmetic, attention, norms, products, randomness, shapes, windows  # noqa: F401
from .randomness import RANDOM
from .registry import RULES, Site, name_of
from .shapes import VIEWS

#: Beyond its core set, PyTorch knows how to write these in operators that have rules.
DECOMPOSED = (
    "addcdiv", "addcmul", "elu", "glu", "lerp", "linalg_vector_norm", "log10", "log2", "logsumexp",
    "native_layer_norm_backward", "repeat", "std", "std_mean",
)  # fmt: skip

__all__ = ["DECOMPOSED", "RANDOM", "RULES", "VIEWS", "Site", "name_of"]
