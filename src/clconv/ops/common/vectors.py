"""The source of `vectors.cl`, with the accesses that suit a device."""

import math
from functools import lru_cache

from ...core import access, source
from ...core.access import WIDTHS
from ...core.capabilities import Capabilities
from ...core.layout import DType, Layout


def has_ampere_ptx(device: Capabilities) -> bool:
    """Whether inline PTX may use what came with `mma.sync`, such as packed conversions."""
    return device.has("ptx") and device.has("mma")


@lru_cache(maxsize=source.PARTS_KEPT)
def vector_source(dtype: DType, device: Capabilities) -> str:
    """`access.float_types` and `vectors.cl`. A GPU's wide accesses must be aligned; a CPU's need not be."""
    text = access.float_types(dtype)
    if device.kind == "gpu":
        text += access.packing_source(dtype, in_ptx=has_ampere_ptx(device))
    for n in WIDTHS:
        # A raw vector is what one access moves. A CPU's is widened as it is loaded.
        if device.kind == "gpu":
            raw, widened = access.raw_type(dtype, n), access.from_raw(dtype, "v", n)
            load, store = access.load_raw(dtype, "p", n), access.store_aligned(dtype, "v", "p", n)
        else:
            raw, widened = f"acc{n}", "(v)"
            load, store = access.load(dtype, "p", n), access.store(dtype, "v", "p", n)
        text += f"typedef {raw} raw{n};\n#define LOAD_RAW{n}(p) {load}\n#define FROM_RAW{n}(v) {widened}\n"
        text += f"#define STORE_WHOLE{n}(v, p) {store}\n"
    return text + source.include(__file__, "vectors.cl")


def lanes(layout: Layout, axis: int, device: Capabilities, starts_every: int = 0) -> int:
    """The `lanes` of vectors.cl: the most elements along `axis` that one aligned access may take.

    A vector starts at a multiple of its width, plus any multiple of `starts_every`.
    """
    if layout.strides[axis] != 1:
        return 1
    if device.kind == "cpu":
        return max(WIDTHS)
    return math.gcd(layout.vector_bytes(axis) // layout.dtype.itemsize, starts_every)
