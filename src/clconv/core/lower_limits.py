"""Lesser forms of a device, for which any algorithm writes other kernels than those that have failed on it."""

from collections.abc import Iterator
from dataclasses import replace

from .capabilities import Capabilities

#: The local memory that OpenCL promises on every device.
_LEAST_LOCAL_BYTES = 32 * 1024
_GROUP_SIZES = 256, 128, 64, 32, 16, 8, 4, 1
#: A CPU's kernels make a few tasks for each core, which would leave a GPU idle.
_CPU_CORES_PER_GPU_UNIT = 64


def lower_limits(device: Capabilities) -> Iterator[Capabilities]:
    """The device with ever less local memory, smaller work-groups, narrower vectors and fewer features.

    A CPU comes last as a small GPU, since its driver can run those kernels too.
    """
    if device.kind == "cpu":
        for width in (width for width in (8, 4) if width < device.vector_width):
            yield replace(
                device, vector_width=width, vector_registers=16, features=device.features - {"avx512"}
            )
    else:
        yield replace(device, local_bytes=device.local_bytes * 3 // 4)
        yield replace(device, local_bytes=device.local_bytes // 2)
    for size in (size for size in _GROUP_SIZES if size < device.max_group):
        yield replace(device, max_group=size)
    if device.kind == "gpu" or device.has_barriers:
        local_bytes = min(device.local_bytes, _LEAST_LOCAL_BYTES)
        for size, share in (256, 1), (64, 2), (32, 4):
            yield replace(
                _portable(device), kind="gpu", vector_width=1, local_bytes=local_bytes // share,
                max_group=min(device.max_group, size),
            )  # fmt: skip


def limits_for_plain_work(device: Capabilities) -> Iterator[Capabilities]:
    """The device itself, its `lower_limits`, and a GPU as a CPU, whose kernels need no barrier or local memory.

    That last form is too slow for a convolution, which might outlast the driver's watchdog.
    """
    yield device
    yield from lower_limits(device)
    if device.kind == "gpu":
        units = device.compute_units * _CPU_CORES_PER_GPU_UNIT
        yield replace(_portable(device), kind="cpu", vector_width=4, compute_units=units)


def _portable(device: Capabilities) -> Capabilities:
    return replace(device, features=device.features & {"float64"})
