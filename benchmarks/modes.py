"""The precisions and sets of features under which convolution is measured."""

from functools import cache
from typing import NamedTuple

import numpy as np

import clconv
from clconv.core.element_types import dtype_named
from clconv.core.layout import CHANNELS_LAST, Layout
from clconv.nn.conv import ConvSettings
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
    dtype, weight = dtype_named(mode.dtype), np.broadcast_to(0.0, layer.weight_shape)
    settings = ConvSettings.check(
        weight, None, layer.stride, layer.padding, layer.dilation, layer.groups, "relu", mode.precision
    )
    return settings.problem(
        {
            "input": Layout.dense(layer.input_shape, dtype, CHANNELS_LAST),
            "output": Layout.dense(layer.output_shape, dtype, CHANNELS_LAST),
            "weight": Layout.dense(layer.weight_shape, dtype),
            "bias": Layout.dense(layer.weight_shape[:1], dtype),
        }
    )
