"""The OpenCL C types in which generated kernels compute, and their loads and stores."""

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import DType
from ...core.source import C_TYPES, FLOAT16, FLOAT32
from ..vectors import half_source

_INT32 = np.dtype(np.int32)


def computed(dtype: DType) -> DType:
    """Halves are computed as floats, and bools and short integers as ints."""
    return dtype if dtype.itemsize >= 4 else FLOAT32 if dtype == FLOAT16 else _INT32


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def vector(dtype: DType, width: int) -> str:
    return C_TYPES[computed(dtype).name] + suffix(width)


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
    if dtype == FLOAT16 and (width == 1 or device.kind == "cpu"):
        return f"vload_half{suffix(width)}(0, p + {at})"
    if dtype == FLOAT16:
        return f"unpack_halves{width}(*(const global bits{width} *)(p + {at}))"
    stored = f"*(const global {C_TYPES[dtype.name]}{suffix(width)} *)(p + {at})"
    if width > 1 and device.kind == "cpu":
        stored = f"vload{width}(0, p + {at})"
    return stored if dtype == computed(dtype) else f"convert_{name}({stored})"


def store(dtype: DType, width: int, lanes: int, step: str, device: Capabilities) -> str:
    """The statements that write `v` to `p`, as `load` would read it."""
    stored, statements = C_TYPES[dtype.name] + suffix(lanes), []
    for first in range(0, width, lanes):
        part = "v" if lanes == width else "v.s" + "".join(f"{lane:x}" for lane in range(first, first + lanes))
        to = f"p + {first} * {step}"
        if dtype == FLOAT16 and (lanes == 1 or device.kind == "cpu"):
            statements.append(f"vstore_half{suffix(lanes)}({part}, 0, {to});")
        elif dtype == FLOAT16:
            statements.append(f"*(global bits{lanes} *)({to}) = pack_halves{lanes}({part});")
        else:
            part = part if dtype == computed(dtype) else f"convert_{stored}({part})"
            is_unaligned = lanes > 1 and device.kind == "cpu"
            statements.append(
                f"vstore{lanes}({part}, 0, {to});"
                if is_unaligned
                else f"*(global {stored} *)({to}) = {part};"
            )
    return " ".join(statements)


def prelude(dtypes: set[DType], width: int, device: Capabilities) -> str:
    """What these types need. For halves, `rounded1` and `rounded{width}` round floats to them."""
    text = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * (source.FLOAT64 in dtypes)
    if FLOAT16 in dtypes:
        text += half_source(device) if device.kind == "gpu" else ""
        for n in sorted({1, width}):
            s = suffix(n)
            body = f"ushort{s} bits; vstore_half{s}(v, 0, (half *)&bits); return vload_half{s}(0, (half *)&bits);"
            if n > 1 and device.kind == "gpu":
                body = f"return unpack_halves{n}(pack_halves{n}(v));"
            text += f"inline float{s} rounded{n}(const float{s} v) {{ {body} }}\n"
    return text
