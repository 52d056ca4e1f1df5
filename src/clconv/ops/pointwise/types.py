"""The OpenCL C types in which generated kernels compute, and their loads and stores."""

from ...core import access
from ...core.capabilities import Capabilities
from ...core.element_types import ELEMENT_TYPES, STORAGE_ONLY, c_name, storage_only_among, suffix
from ...core.layout import DType
from ..common.vectors import has_ampere_ptx


def computed(dtype: DType) -> DType:
    """16-bit floats are computed as floats, and bools and short integers as ints."""
    return ELEMENT_TYPES[dtype].computed


def vector(dtype: DType, width: int) -> str:
    return c_name(computed(dtype), width)


def mask(dtype: DType, width: int) -> str:
    """The type of a condition that chooses between vectors, which must be as wide as they are."""
    return ("long" if dtype.itemsize == 8 else "int") + suffix(width)


def load(dtype: DType, width: int, lanes: int, step: str, device: Capabilities, at: str = "0") -> str:
    """Reads `width` elements that lie `step` apart, from `p + at`. One access takes `lanes` of them."""
    name = vector(dtype, width)
    if width > 1 and step == "0":
        return f"({name})({load(dtype, 1, 1, step, device, at)})"
    if lanes < width:
        parts = (
            load(dtype, lanes, lanes, step, device, f"{first} * {step}") for first in range(0, width, lanes)
        )
        return f"({name})({', '.join(parts)})"
    read = access.load_aligned if width > 1 and device.kind == "gpu" else access.load
    value = read(dtype, f"p + {at}", width)
    return f"convert_{name}({value})" if _is_promoted(dtype) else value


def store(dtype: DType, width: int, lanes: int, step: str, device: Capabilities) -> str:
    """The statements that write `v` to `p`, as `load` would read it."""
    write = access.store_aligned if lanes > 1 and device.kind == "gpu" else access.store
    statements = []
    for first in range(0, width, lanes):
        part = "v" if lanes == width else "v.s" + "".join(f"{lane:x}" for lane in range(first, first + lanes))
        if _is_promoted(dtype):
            part = f"convert_{c_name(dtype, lanes)}({part})"
        statements.append(write(dtype, part, f"p + {first} * {step}", lanes) + ";")
    return " ".join(statements)


def _is_promoted(dtype: DType) -> bool:
    """Whether it is computed in a wider type than its loads give."""
    return dtype != computed(dtype) and dtype not in STORAGE_ONLY


def rounding_function(dtype: DType, width: int) -> str:
    """The name of `prelude`'s function that rounds floats to a storage-only type, and gives floats again."""
    return f"round_to_{ELEMENT_TYPES[dtype].short_name}x{width}"


def prelude(dtypes: set[DType], width: int, device: Capabilities) -> str:
    """What the loads and stores of these types need, and each `rounding_function` for one lane and for `width`."""
    text = access.extensions(*dtypes)
    for dtype in storage_only_among(dtypes):
        if device.kind == "gpu":
            text += access.packing_source(dtype, in_ptx=has_ampere_ptx(device))
        for n in sorted({1, width}):
            if n > 1 and device.kind == "gpu":
                body = f"return {access.from_raw(dtype, access.to_raw(dtype, 'v', n), n)};"
            else:
                bits, pointer = ELEMENT_TYPES[dtype].bits_name + suffix(n), f"({c_name(dtype)} *)&bits"
                write, read = access.store(dtype, "v", pointer, n), access.load(dtype, pointer, n)
                body = f"{bits} bits; {write}; return {read};"
            floats = vector(dtype, n)
            text += f"inline {floats} {rounding_function(dtype, n)}(const {floats} v) {{ {body} }}\n"
    return text
