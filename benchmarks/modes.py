"""The precisions and sets of features under which convolution is measured."""

from functools import cache
from typing import NamedTuple

import clconv
from clconv.cli.workloads import forward_problem
from clconv.core.element_types import dtype_named
from clconv.runtime.device import restricted


class Mode(NamedTuple):
    dtype: str
    precision: str
    #: The features that clconv must do without, as in CLCONV_DISABLE.
    hidden: tuple[str, ...]

    def device(self):
        return _without(self.hidden)


MODES = {
    "float16": Mode("float16", "highest", ()),
    "bfloat16": Mode("bfloat16", "highest", ()),
    "tf32": Mode("float32", "high", ()),
    "float32": Mode("float32", "highest", ()),
    "mma": Mode("float16", "highest", ("wgmma", "large_local")),
    "turing": Mode("float16", "highest", ("mma", "large_local")),
    "portable16": Mode("float16", "highest", ("ptx",)),
    "portable": Mode("float32", "highest", ("ptx",)),
}


@cache
def _without(hidden):
    return restricted(clconv.device(), hide=hidden) if hidden else clconv.device()


def conv_problem(layer, mode):
    """A channels-last layer with bias and ReLU."""
    return forward_problem(layer, dtype_named(mode.dtype), mode.precision)
