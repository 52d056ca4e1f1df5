"""The float16 matrix units that `main_loop.cl` runs on."""

from dataclasses import dataclass

from ....core import source
from ....core.capabilities import Capabilities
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

    def source(self, device: Capabilities, *, prefetch_bytes: int = 0) -> str:
        emulation = source.defines(EMULATED_LANES=self.lanes) + source.include(__file__, self.emulation)
        return emulation * is_emulated(device) + source.include(__file__, f"{self.feature}.cl")


def _unit(
    feature: str, shape: tuple[int, int, int], *, lanes: int, lane_columns: int = 1, load_k: int, words: tuple[int, int],
    instruction: str, emulation: str = "emulated_amd.cl",
) -> LoopUnit:  # fmt: skip
    m, n, k = shape
    return LoopUnit(
        feature, m, n, n, 2 * k, lanes, ("f16",), lane_columns, load_k, *words, instruction, emulation
    )


#: Where a device has several, the first is used.
UNITS = (
    _unit("wmma_gfx11", (16, 16, 16), lanes=32, load_k=16, words=(8, 8), instruction="v_wmma_f32_16x16x16_f16"),
    _unit("wmma_gfx12", (16, 16, 16), lanes=32, load_k=16, words=(4, 4), instruction="v_wmma_f32_16x16x16_f16"),
    _unit("mfma", (16, 16, 16), lanes=64, load_k=32, words=(4, 4), instruction="v_mfma_f32_16x16x16_?f16"),
    _unit("xmx8", (8, 8, 16), lanes=8, load_k=16, words=(8, 8), instruction=r"dpas\.", emulation="emulated_intel.cl"),
    _unit("xmx16", (8, 16, 16), lanes=16, load_k=16, words=(4, 8), instruction=r"dpas\.", emulation="emulated_intel.cl"),
    _unit(
        "mma_k8", (16, 8, 8), lanes=32, lane_columns=2, load_k=32, words=(8, 4),
        instruction=r"mma\.sync\.aligned\.m16n8k8|HMMA\.1688", emulation="emulated_nvidia.cl",
    ),
    _unit("dot2", (8, 8, 2), lanes=32, lane_columns=2, load_k=8, words=(4, 8), instruction="v_(dual_)?dot2"),
)  # fmt: skip


def unit_of(device: Capabilities) -> LoopUnit | None:
    return next((unit for unit in UNITS if device.has(unit.feature)), None)
