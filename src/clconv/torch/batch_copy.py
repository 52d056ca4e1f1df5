"""Copies a training batch into a GPU's staging memory, in whichever of two ways has lately been faster.

PyTorch's copy is the faster on an idle machine. But it waits for each of its threads, and so takes five to ten times as
long while a data loader holds some of their cores, or if `torchrun` has left it only one. clconv's copying threads
share the work as they come free, but wake more slowly and convert with NumPy. Both ways round to the nearest value.
"""

import time
from collections import deque

import numpy as np
import torch

from ..core.layout import memory_order
from ..runtime.pinned_transfer import PinnedTransfers
from .element_types import array_of

#: PyTorch's copy is kept until it takes this many times as long.
_MARGIN = 1.5
#: Every so many copies, a way is timed again though it has been the slower.
_PYTORCH_PERIOD, _OWN_PERIOD = 16, 256
#: A way counts as fast as the best of its last few copies, so that one slow copy changes nothing.
_SAMPLES = 3


class BatchCopy:
    """The copies of one input of one program, which all have the same size."""

    def __init__(self, transfers: PinnedTransfers) -> None:
        self._transfers, self._count = transfers, 0
        self._pytorch_seconds: deque[float] = deque(maxlen=_SAMPLES)
        self._own_seconds: deque[float] = deque(maxlen=_SAMPLES)

    def __call__(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """`target` is dense."""
        order = memory_order(target.stride())
        if type(source) is not torch.Tensor or source.is_neg() or not source.permute(order).is_contiguous():
            target.copy_(source)
            return
        start = time.perf_counter()
        if is_own := self._takes_own_threads():
            with np.errstate(all="ignore"):
                self._transfers.copy_on_host(*(array_of(x.permute(order).view(-1)) for x in (target, source)))
        else:
            target.copy_(source)
        (self._own_seconds if is_own else self._pytorch_seconds).append(time.perf_counter() - start)
        self._count += 1

    def _takes_own_threads(self) -> bool:
        if self._count < _SAMPLES or self._count % _PYTORCH_PERIOD == 0:
            return False
        if self._count % _OWN_PERIOD == _SAMPLES:
            return True
        return min(self._pytorch_seconds) > _MARGIN * min(self._own_seconds)
