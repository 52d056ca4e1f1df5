"""`Network`: a Go network on a device."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import FLOAT32
from ..core.errors import ArgumentError
from ..core.layout import Array
from ..graph import Graph, Program
from ..graph.options import Options, memory_order
from ..runtime.call import as_array
from ..runtime.device import Device, DeviceSpec
from ..runtime.tensor import Tensor, element_type
from .features import SYMMETRIES
from .layers import evaluation
from .weights import EluWeights, ZeroWeights, read_weights


class Network:
    """A Go network. Get one from `Network.load`. Threads may share it, and it can be pickled."""

    def __init__(self, weights: ZeroWeights | EluWeights, options: Options) -> None:
        self._weights, self._options, self._program_cache = weights, options, options.program_cache()
        first = weights.stem if isinstance(weights, ZeroWeights) else weights.convolutions[0]
        #: Where it runs.
        self.device: Device = options.device
        #: The lines on its board.
        self.board_size: int = weights.board_size
        #: The planes that it takes: 18 for Leela Zero, 32 for the earlier engine.
        self.input_planes: int = first.weight.shape[1]
        #: Its width.
        self.channels: int = first.weight.shape[0]
        #: Its residual blocks. The earlier engine has none.
        self.blocks: int = len(weights.blocks) if isinstance(weights, ZeroWeights) else 0
        #: Whether it rates moves, as well as positions.
        self.has_policy: bool = isinstance(weights, ZeroWeights)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: DeviceSpec = None, dtype: DTypeLike | None = None,
        precision: str = "highest",
    ) -> "Network":  # fmt: skip
        """Reads Leela Zero's weights (version 1 or 2, plain or gzipped), or the earlier engine's `.npz`.

        `dtype` may be "float16" or "bfloat16". `precision="exact"` allows only plain sums, and `"high"`
        allows TF32.
        """
        options = Options.checked(device, dtype, precision)
        return cls(read_weights(path), options)

    def evaluate(self, planes: Any, symmetry: int | str = 0) -> tuple[Any, Any]:
        """The policy, (N, size² + 1), and the win rate of the side to move, (N,), both float32.

        `planes` is (N, input_planes, size, size), of any type of number. One position without the first axis
        counts as a batch of one. A `Tensor` gives `Tensor`s, without waiting.

        The policy holds the probability of each point, at `row * size + column` with A1 first, and then of the
        pass. Illegal moves are not removed. It is None for a network without one.

        `symmetry` is how the network sees the board, from 0 to 7 as in Leela Zero, or "average" for the mean of
        all eight. The policy is always turned back.
        """
        program, array = self._prepared(planes, symmetry)
        results = program.run([array]) if isinstance(array, Tensor) else program.run_on_host([array])
        return results[0] if self.has_policy else None, results[-1]

    def tune(
        self, planes: Any, symmetry: int | str = 0, *, budget: float = 10.0, limit: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:  # fmt: skip
        """Finds the fastest kernels for batches of this size, and remembers them on disk.

        Each distinct layer gets `budget` seconds, for at most `limit` candidates. `progress` is called with the
        layers done and their total.
        """
        self._program_cache.tune(
            self._prepared(planes, symmetry)[0], budget=budget, limit=limit, progress=progress
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._weights, self._options)

    def __repr__(self) -> str:
        size = self.board_size
        return (
            f"<clconv.leela.Network of {self.blocks} blocks and {self.channels} channels, for {size}×{size}>"
        )

    def _prepared(self, planes: Any, symmetry: Any) -> tuple[Program, Tensor | Array]:
        symmetries, array = _symmetries(symmetry), as_array("planes", planes)
        position = self.input_planes, self.board_size, self.board_size
        if array.shape[-3:] != position or array.ndim > 4:
            raise ArgumentError(
                f"planes has shape {array.shape}, but this network takes (N, {str(position)[1:]}"
            )
        if isinstance(array, Tensor) and array.device is not self.device:
            raise ArgumentError(
                f"planes is on {array.device!r}, but the network runs on {self.device!r}; "
                "move it with clconv.asarray(planes, device=network.device)"
            )
        if not isinstance(array, Tensor):  # not every device has float64
            array = array.astype(FLOAT32 if array.itemsize > 4 else element_type(array.dtype), copy=False)
        batch = array if array.ndim == 4 else array[None]
        form = batch.shape, batch.dtype, memory_order(batch)

        def build(g: Graph) -> None:
            for result in evaluation(g, self._weights, g.cast(g.input(*form), FLOAT32), symmetries):
                g.output(result)

        return self._program_cache.program((form, symmetries), build), batch


def _symmetries(symmetry: Any) -> range:
    if isinstance(symmetry, str) and symmetry == "average":
        return range(SYMMETRIES)
    if (
        isinstance(symmetry, bool)
        or not isinstance(symmetry, int | np.integer)
        or not 0 <= symmetry < SYMMETRIES
    ):
        raise ArgumentError(f"symmetry must be 0 to 7 or 'average', not {symmetry!r}")
    return range(symmetry, symmetry + 1)
