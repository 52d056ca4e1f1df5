"""NVIDIA's NPP through ctypes: each way that it has to blur a CuPy image with its edge pixels repeated."""

import ctypes
from ctypes import c_int, c_size_t, c_uint, c_void_p
from functools import cache

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

REPLICATE = 2


class Pair(ctypes.Structure):
    """NppiSize and NppiPoint."""

    _fields_ = (("x", c_int), ("y", c_int))


class StreamContext(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("device", c_int),
        ("multiprocessors", c_int),
        ("threads_per_multiprocessor", c_int),
        ("threads_per_block", c_int),
        ("shared_per_block", c_size_t),
        ("major", c_int),
        ("minor", c_int),
        ("stream_flags", c_uint),
        ("reserved", c_int),
    )


@cache
def library():
    return ctypes.CDLL(load_nvidia_dynamic_lib("nppif").abs_path)


@cache
def context():
    device = cupy.cuda.Device()
    names = (
        "MultiProcessorCount",
        "MaxThreadsPerMultiProcessor",
        "MaxThreadsPerBlock",
        "MaxSharedMemoryPerBlock",
    )
    major, minor = divmod(int(device.compute_capability), 10)
    return StreamContext(None, device.id, *(device.attributes[name] for name in names), major, minor)


def call(name, image, out, *middle, scratch=()):
    height, width = image.shape[:2]
    kind = f"{'8u' if image.dtype == 'uint8' else '32f'}_C{image.size // (height * width)}R"
    size, step = Pair(width, height), image.strides[0]
    status = getattr(library(), f"nppiFilter{name}_{kind}_Ctx")(
        pointer(image),
        step,
        size,
        Pair(0, 0),
        pointer(out),
        step,
        size,
        *middle,
        REPLICATE,
        *scratch,
        context(),
    )
    if status:
        raise RuntimeError(f"nppiFilter{name}_{kind}_Ctx returned {status}")
    return out


def pointer(array):
    return c_void_p(array.data.ptr)


def blurs(like, taps, is_box):
    """Functions from an image like `like` to its blur, by name."""
    size, radius = len(taps), len(taps) // 2
    weights, between, out = cupy.asarray(taps, "float32"), cupy.empty_like(like), cupy.empty_like(like)
    suffix = "32f" * (like.dtype == "uint8")

    def row_and_column(image):
        call(f"RowBorder{suffix}", image, between, pointer(weights), size, radius)
        return call(f"ColumnBorder{suffix}", between, out, pointer(weights), size, radius)

    found = {"row and column": row_and_column}
    if not is_box:
        return found | {
            "GaussAdvanced": lambda x: call("GaussAdvancedBorder", x, out, size, pointer(weights))
        }
    height, width = like.shape[:2]
    window, needed = (Pair(size, size), Pair(radius, radius)), c_int()
    library().nppiFilterBoxBorderAdvancedGetDeviceBufferSize(
        Pair(width, height), like.size // (height * width), ctypes.byref(needed)
    )
    memory = cupy.empty(max(needed.value, 1), "uint8")
    return found | {
        "Box": lambda x: call("BoxBorder", x, out, *window),
        "BoxAdvanced": lambda x: call("BoxBorderAdvanced", x, out, *window, scratch=[pointer(memory)]),
    }
