"""A rule writes one ATen operator in the engine's terms. Each module here adds some to `RULES`."""

from . import (  # noqa: F401
    activation_gradients,
    arithmetic,
    attention,
    distances,
    indexing,
    losses,
    norms,
    ordering,
    products,
    randomness,
    rearranging,
    resizing,
    sampling,
    scans,
    scattering,
    shapes,
    windows,
)
from .randomness import RANDOM
from .registry import RULES, Site, name_of
from .shapes import VIEWS

#: Beyond its core set, PyTorch knows how to write these in operators that have rules.
DECOMPOSED = (
    "_addmm_activation", "addcdiv", "addcmul", "addmv", "as_strided_copy", "dist", "elu", "glu", "ldexp", "lerp",
    "linalg_vector_norm", "logsumexp", "narrow_copy", "permute_copy", "rrelu_with_noise_backward", "std", "std_mean",
    "tril_indices", "triu_indices", "unbind_copy", "view_copy",
)  # fmt: skip

__all__ = ["DECOMPOSED", "RANDOM", "RULES", "VIEWS", "Site", "name_of"]
