"""The matrix units for 16-bit floats that `main_loop.cl` runs on."""

from dataclasses import dataclass

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES, is_bfloat16
from ....core.layout import DType
from . import MatrixUnit, is_emulated


@dataclass(frozen=True)
class LoopUnit(MatrixUnit):
    """A unit whose `.cl` file keeps the contract of `unit.cl`."""

    #: The neighbouring columns that a lane holds of each block.
    lane_columns: int
    #: The K that one load covers, and the words that a lane then holds of a block of A and of B.
    load_k: int
    a_words: int
    b_words: int
    #: A regular expression for the instruction in its compiler's listing.
    instruction: str
    #: The file that emulates the instruction.
    emulation: str
    #: A further feature that its bfloat16 form needs.
    bfloat16_feature: str | None = None

    def takes(self, dtype: DType, device: Capabilities) -> bool:
        if is_bfloat16(dtype) and self.bfloat16_feature and not device.has(self.bfloat16_feature):
            return False
        return ELEMENT_TYPES[dtype].short_name in self.types

    def source(self, device: Capabilities, *, prefetch_bytes: int = 0) -> str:
        emulation = source.defines(EMULATED_LANES=self.lanes) + source.include(__file__, self.emulation)
        return emulation * is_emulated(device) + source.include(__file__, f"{self.feature}.cl")


_BOTH = "f16", "bf16"
#: Where a device has several, the first is used.
UNITS = (
    LoopUnit(
        "wmma_gfx11", m=16, n=16, max_n=16, k_bytes=32, lanes=32, types=_BOTH, lane_columns=1, load_k=16,
        a_words=8, b_words=8, instruction="v_wmma_f32_16x16x16_b?f16", emulation="emulated_amd.cl",
    ),
    LoopUnit(
        "wmma_gfx12", m=16, n=16, max_n=16, k_bytes=32, lanes=32, types=_BOTH, lane_columns=1, load_k=16,
        a_words=4, b_words=4, instruction="v_wmma_f32_16x16x16_b?f16", emulation="emulated_amd.cl",
    ),
    LoopUnit(
        "mfma", m=16, n=16, max_n=16, k_bytes=32, lanes=64, types=_BOTH, lane_columns=1, load_k=32,
        a_words=4, b_words=4, instruction="v_mfma_f32_16x16x(16|8)_?b?f16", emulation="emulated_amd.cl",
    ),
    LoopUnit(
        "xmx8", m=8, n=8, max_n=8, k_bytes=32, lanes=8, types=_BOTH, lane_columns=1, load_k=16,
        a_words=8, b_words=8, instruction=r"dpas\.", emulation="emulated_intel.cl",
    ),
    LoopUnit(
        "xmx16", m=8, n=16, max_n=16, k_bytes=32, lanes=16, types=_BOTH, lane_columns=1, load_k=16,
        a_words=4, b_words=8, instruction=r"dpas\.", emulation="emulated_intel.cl",
    ),
    LoopUnit(
        "mma_k8", m=16, n=8, max_n=8, k_bytes=16, lanes=32, types=_BOTH, lane_columns=2, load_k=32,
        a_words=8, b_words=4, instruction=r"aligned\.m16n8k8|HMMA\.1688", emulation="emulated_nvidia.cl",
        bfloat16_feature="mma",
    ),
    LoopUnit(
        "dot2", m=8, n=8, max_n=8, k_bytes=4, lanes=32, types=("f16",), lane_columns=2, load_k=8,
        a_words=4, b_words=8, instruction="v_(dual_)?dot2", emulation="emulated_amd.cl",
    ),
)  # fmt: skip


def unit_of(device: Capabilities) -> LoopUnit | None:
    return next((unit for unit in UNITS if device.has(unit.feature)), None)
