"""Measures the device's peak arithmetic rate and bandwidth, with which `clconv bench` compares each layer."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..core import access, source
from ..core.capabilities import Capabilities
from ..core.element_types import FLOAT32, FLOAT64, accumulator_type
from ..core.errors import DeviceError
from ..core.layout import DType
from ..core.recipe import Argument, Launch, Operand, Recipe, ints
from ..planning.building import build_all
from ..planning.choice import choices
from ..planning.verifier import Verifier
from ..runtime.device import Device, capabilities_of, memory_of
from ..runtime.plan import Plan
from ..runtime.tensor import buffer_of, empty
from ..runtime.timing import device_seconds
from .layers import Layer
from .workloads import checked_seconds, layer_problem

_ROUNDS = 2**15
#: Far beyond most caches.
_COPIED_BYTES = 2**28
_PRODUCT_CHANNELS = 4096
_PRODUCT_CANDIDATES = 4


class Ceilings(NamedTuple):
    fma_flops: float
    #: Read and written.
    copy_bytes_per_second: float
    tensor_core_flops: float | None

    def least_seconds(self, flops: int, nbytes: int) -> float:
        fastest = max(self.fma_flops, self.tensor_core_flops or 0.0)
        return max(flops / fastest, nbytes / self.copy_bytes_per_second)


def measure(device: Device, dtype: DType, precision: str) -> Ceilings:
    has_tensor_cores = capabilities_of(device).has("mma") and dtype != FLOAT64
    product = product_rate(device, dtype, precision) if has_tensor_cores else None
    return Ceilings(_fma_rate(device, accumulator_type(dtype)), copy_rate(device), product)


def product_rate(device: Device, dtype: DType, precision: str, channels: int = _PRODUCT_CHANNELS) -> float:
    """The rate of a 1×1 convolution with many channels, where no algorithm saves products and memory matters little."""
    capabilities = capabilities_of(device)
    layer = Layer("ceiling", capabilities.compute_units, channels, 8, 16, channels, 1, 1, 1, 0, 0, 1, 1)
    problem = layer_problem(layer, device, dtype, precision)
    recipes = [c.recipe(problem, capabilities) for c in choices(problem, capabilities)[:_PRODUCT_CANDIDATES]]
    build_all([text for recipe in recipes for text in recipe.sources], device)
    verifier = Verifier(problem, device)
    return layer.flops / min(checked_seconds(Plan(recipe, device), verifier, device) for recipe in recipes)


def _fma_rate(device: Device, dtype: DType) -> float:
    capabilities = capabilities_of(device)
    lanes, chains = _lanes(capabilities, dtype), _chains(capabilities)
    group = _group(capabilities)
    groups = capabilities.compute_units * (32 if group == 1 else 8)
    totals = empty(device, (groups, group, lanes), dtype)
    arguments: tuple[Argument, ...] = Operand("totals"), dtype.type(1), dtype.type(1), *ints(_ROUNDS)
    launch = Launch(_source(capabilities, dtype), "multiply_add", arguments, (groups,), (group,))
    seconds = _best_seconds(device, partial(Plan(Recipe((launch,)), device).run, {"totals": totals}))
    expected = chains * (_ROUNDS + np.arange(group)[:, None] % 2) + sum(range(chains))
    if (totals.numpy() != expected).any():
        raise DeviceError(f"{device.name} gave wrong sums while its FMA rate was measured")
    return 2 * totals.size * chains * _ROUNDS / seconds


def copy_rate(device: Device) -> float:
    capabilities = capabilities_of(device)
    group, (piece_bytes, run) = _group(capabilities), _pieces(capabilities)
    groups = min(_COPIED_BYTES, capabilities.max_buffer // 4) // (group * piece_bytes * run)
    nbytes = groups * group * piece_bytes * run
    x, y = (empty(device, (nbytes,), np.dtype(np.uint8)) for _ in range(2))
    for byte, tensor in enumerate((y, x)):
        memory_of(device).fill(buffer_of(tensor), nbytes, byte)
    arguments = Operand("x"), Operand("y")
    launch = Launch(_source(capabilities, FLOAT32), "copy", arguments, (groups,), (group,))
    seconds = _best_seconds(device, partial(Plan(Recipe((launch,)), device).run, {"x": x, "y": y}))
    if not y[::-4099].numpy().all():
        raise DeviceError(f"{device.name} gave a wrong copy while its bandwidth was measured")
    return 2 * nbytes / seconds


def _best_seconds(device: Device, call: partial[None]) -> float:
    return min(device_seconds(device, call, batches=3) for _ in range(2))


def _source(device: Capabilities, dtype: DType) -> str:
    lanes, (piece_bytes, run) = _lanes(device, dtype), _pieces(device)
    # PoCL halves vectors of 16 floats unless it is told otherwise.
    kernel = "kernel" + " __attribute__((min_vector_width(512)))" * device.has("avx512")
    constants = source.defines(
        KERNEL=kernel, CHAINS=_chains(device), LANES=lanes, RUN=run, lanes_t=f"acc{lanes}",
        load_lanes=f"load{lanes}", store_lanes=f"store{lanes}", piece_t=f"uint{piece_bytes // 4}",
    )  # fmt: skip
    return access.float_types(dtype) + constants + source.include(__file__, "ceilings.cl")


def _lanes(device: Capabilities, dtype: DType) -> int:
    return device.vector_width * 4 // dtype.itemsize if device.kind == "cpu" else 1


def _chains(device: Capabilities) -> int:
    return device.vector_registers - 4 if device.kind == "cpu" else 8


def _group(device: Capabilities) -> int:
    return 1 if device.kind == "cpu" else min(device.max_group, 256)


def _pieces(device: Capabilities) -> tuple[int, int]:
    """The bytes in a piece, and the pieces that a work-item copies."""
    return (64, 4096) if device.kind == "cpu" else (16, 1)
