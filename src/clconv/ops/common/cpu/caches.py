"""The sizes of a CPU's caches, which OpenCL does not report reliably."""

from ....core.capabilities import Capabilities

#: L1, L2 and L3. These suit most processors of the last ten years.
FIRST_CACHE, OWN_CACHE, SHARED_CACHE = 32 * 2**10, 512 * 2**10, 16 * 2**20
#: What one core can count on keeping in all its caches, while others' data pass through the shared one.
CACHE_SHARE = 4 * 2**20


def missed(nbytes: float, cache: int) -> float:
    """The estimated miss rate of a cache when `nbytes` are read over and over."""
    return nbytes**2 / (nbytes**2 + cache**2)


def outgrows_caches(nbytes: int, device: Capabilities) -> bool:
    """Whether little of what a kernel first touches is still cached once it has touched so many bytes."""
    return nbytes > max(1.5 * SHARED_CACHE, device.compute_units * CACHE_SHARE)
