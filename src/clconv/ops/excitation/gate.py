"""The recipe and the reference of gate.cl.

Its operands are "input", which is (N, C, ...) with its channels last and its pixels evenly spaced; the dense matrices
"w1", (C, hidden), and "w2", (hidden, K); their biases "b1" and "b2"; and "output", (N, K, 1, ...).
"""

import math
from collections.abc import Mapping

import numpy as np

from ...core import source
from ...core.activation import BuiltIn
from ...core.capabilities import Capabilities
from ...core.layout import FULL_ALIGNMENT, Array, Layout, round_up
from ...core.recipe import Arguments, Launch, Operand, Recipe, ints, longs
from ..common.vectors import vector_source

#: C, hidden and K are multiples of this.
VECTOR = 8
_LOCAL_BYTES = 44 * 1024
_THREADS = 1024


def longest_row(device: Capabilities) -> int:
    """The most that C, hidden and K may be."""
    return min(3072, device.usable_local_bytes // 12 // 1024 * 1024)


def gate_recipe(
    layouts: Mapping[str, Layout], activations: tuple[BuiltIn, BuiltIn], device: Capabilities
) -> Recipe:
    x, y = layouts["input"], layouts["output"]
    lengths = x.shape[1], *layouts["w2"].shape
    longest = max(longest_row(device), round_up(max(lengths), 1024))
    room = (min(device.usable_local_bytes, _LOCAL_BYTES) - 4 * longest) // (4 * VECTOR)
    threads = (
        1 if device.kind == "cpu" else 1 << max(min(_THREADS, device.max_group, room), 1).bit_length() - 1
    )
    text = vector_source(x.dtype, device) + source.defines(
        THREADS=threads, LONGEST=longest, LANES=FULL_ALIGNMENT // x.dtype.itemsize,
        FIRST=activations[0].expression, SECOND=activations[1].expression,
    )  # fmt: skip
    pitch = min((stride for n, stride in zip(x.shape[2:], x.strides[2:], strict=True) if n > 1), default=0)
    arguments: Arguments = (
        Operand("input"), *longs(x.strides[0]), *map(Operand, ("w1", "b1", "w2", "b2", "output")),
        *longs(y.strides[0]), *ints(math.prod(x.shape[2:]), pitch, *lengths),
    )  # fmt: skip
    return Recipe(
        (Launch(text + source.include(__file__, "gate.cl"), "gate", arguments, x.shape[:1], (threads,)),)
    )


def reference(arrays: Mapping[str, Array], activations: tuple[BuiltIn, BuiltIn]) -> Array:
    x = arrays["input"].astype(np.float64)
    x = x.reshape(*x.shape[:2], -1).mean(2)
    for layer, activation in enumerate(activations, 1):
        x = activation.apply(
            x @ arrays[f"w{layer}"].astype(np.float64) + arrays[f"b{layer}"].astype(np.float64)
        )
    return x.reshape(arrays["output"].shape)
