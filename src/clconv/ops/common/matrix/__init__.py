"""Matrix units: the instructions that multiply small matrices in one step, such as those of NVIDIA's tensor cores.

A unit is a `MatrixUnit` record beside a `.cl` file that defines its loads and products. The two here have kernels of
their own, and those in `units.py` share `main_loop.cl`. The `emulated_*.cl` files define the same instructions in plain
sub-group operations, for tests without a GPU.
"""

from dataclasses import dataclass

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import ELEMENT_TYPES, FLOAT32
from ....core.layout import DType

#: The bytes in one element of each operand type, by PTX's names.
_ITEMSIZES = {"f16": 2, "bf16": 2, "tf32": 4, "s8": 1, "u8": 1}
#: Tensor cores truncate each addition, so their error grows with K and not with its square root.
_MAX_K = 2**17


@dataclass(frozen=True)
class MatrixUnit:
    """One instruction, which adds the product of an M×K and a K×N matrix to M×N accumulators."""

    #: The feature that a device needs for it, which also names its `.cl` file.
    feature: str
    m: int
    #: N is a multiple of `n`, up to `max_n`.
    n: int
    max_n: int
    #: K is so many bytes of any type.
    k_bytes: int
    #: The work-items that run the instruction together, and share its accumulators evenly.
    lanes: int
    types: tuple[str, ...]

    def __post_init__(self) -> None:
        assert self.m * self.n % self.lanes == 0
        assert all(self.k_bytes % _ITEMSIZES[name] == 0 for name in self.types)

    def k(self, operand_type: str) -> int:
        assert operand_type in self.types, operand_type
        return self.k_bytes // _ITEMSIZES[operand_type]

    def accumulators(self, m: int, n: int) -> int:
        """The accumulators that one lane holds for a tile of m×n."""
        return m * n // self.lanes

    def refusal(self, device: Capabilities) -> str | None:
        return None if device.has(self.feature) else f"needs an NVIDIA GPU with {self.feature}"

    def source(self, device: Capabilities, *, prefetch_bytes: int = 0) -> str:
        """What goes in front of a kernel on this unit. `copy_async` asks L2 for `prefetch_bytes` around its source."""
        prefetch = f'".L2::{prefetch_bytes}B"' if prefetch_bytes else '""'
        if is_emulated(device):
            return source.defines(EMULATED_LANES=MMA.lanes) + source.include(__file__, "emulated_nvidia.cl")
        return source.defines(L2_PREFETCH=prefetch) + source.include(__file__, f"{self.feature}.cl")


#: `mma.sync`, which one warp runs, on Ampere and later.
MMA = MatrixUnit("mma", m=16, n=8, max_n=8, k_bytes=32, lanes=32, types=("f16", "bf16", "tf32", "s8", "u8"))
#: Hopper's `wgmma`, which a warpgroup of four warps runs.
WGMMA = MatrixUnit("wgmma", m=64, n=8, max_n=256, k_bytes=32, lanes=128, types=("f16", "bf16", "tf32"))


def operand_type_of(dtype: DType) -> str:
    """PTX's name for the type in which a matrix unit multiplies such elements."""
    return "tf32" if dtype == FLOAT32 else ELEMENT_TYPES[dtype].short_name


def long_sum_refusal(gemm_k: int) -> str | None:
    return f"sums at most {_MAX_K} products accurately" if gemm_k > _MAX_K else None


def wgmma_function(
    device: Capabilities, name: str, n: int, operand_type: str, *, transposes_b: bool = False, stores_a: bool = False,
    transposes_a: bool = False, overwrites: bool = False,
) -> str:  # fmt: skip
    """Defines `name(accumulators, a, descriptor)` as one `wgmma`. PTX must list each accumulator, so C cannot say it.

    B lies in local memory with K contiguous or, with `transposes_b`, N. A is a fragment in registers or, with
    `stores_a`, the descriptor of a matrix with K contiguous or, with `transposes_a`, M. With `overwrites`, the product
    replaces the accumulators.
    """
    assert n % WGMMA.n == 0
    assert n <= WGMMA.max_n
    transposes = "".join(f", {flag:d}" for flag in [transposes_a] * stores_a + [transposes_b])
    head = f"inline void {name}(float *acc, {'ulong a' if stores_a else 'const uint *a'}, ulong descriptor)"
    if is_emulated(device):
        assert operand_type != "tf32", "only 16-bit types are emulated"
        options = f"{n}{transposes}, {overwrites:d}, {operand_type.upper()}"
        return f"{head} {{ emulate_{'stored_' * stores_a}wgmma(acc, a, descriptor, {options}); }}\n"
    count, shape = WGMMA.accumulators(WGMMA.m, n), f"m{WGMMA.m}n{n}k{WGMMA.k(operand_type)}"
    # Accumulate, keep A's sign, keep B's sign; 16-bit types also say whether each stored operand is transposed.
    flags = f"{not overwrites:d}, 1, 1" + transposes * (operand_type != "tf32")
    inputs = ['"l"(a)'] if stores_a else [f'"r"(a[{i}])' for i in range(4)]
    b = count + len(inputs)
    accumulators, a = (", ".join(f"%{i}" for i in part) for part in (range(count), range(count, b)))
    outputs = ", ".join(f'"+f"(acc[{i}])' for i in range(count))
    return (
        f"{head} {{\n"
        f'    asm volatile("{source.SM_90A}wgmma.mma_async.sync.aligned.{shape}.f32.{operand_type}.{operand_type} "\n'
        f'        "{{{accumulators}}}, {a if stores_a else f"{{{a}}}"}, %{b}, {flags};"\n'
        f'        : {outputs}\n        : {", ".join(inputs)}, "l"(descriptor));\n}}\n'
    )


def is_emulated(device: Capabilities) -> bool:
    """Tests make such a device: a CPU, known by its vectors, that claims to be a GPU with a unit."""
    return device.vector_width > 1
