"""Split-K for the GPU's kernels: work-groups share out the pixels, and a second launch adds their partial sums."""

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div
from .....core.recipe import Argument, Launch, Scratch, ints, longs
from ...params import KernelParams
from ..formulation import Formulation

_REDUCTION_THREADS = 256
#: Work-items that keep one compute unit's loads busy.
_BUSY_ITEMS = 1024


def split_launches(
    form: Formulation, device: Capabilities, common: KernelParams, text: str, *, slots: int, split_k: int, groups: int,
    threads: int,
) -> list[Launch]:  # fmt: skip
    """The main launch and its reduction. Each split fills `slots` slots of four partial sums.

    `text` includes split_k.cl, and defines `entry_at` and `sum_pixels(SPLIT_PARAMETERS)`.
    """
    # Retargeting for wgmma fixes one work-group size for all of a program's kernels.
    reduction_threads = (
        threads if source.SM_90A in text else min(_REDUCTION_THREADS, 1 << device.max_group.bit_length() - 1)
    )
    text = (
        common.source
        + form.source
        + source.defines(
            THREADS=threads, REDUCTION_THREADS=reduction_threads, slot_t="uint" if slots < 2**31 else "ulong"
        )
        + text
        + source.include(__file__, "split_k_reduction.cl")
    )
    partials = Scratch("partials", split_k * slots * 4 * accumulator_type(form.conv.dtype).itemsize)
    shared: tuple[Argument, ...] = partials, *longs(slots), *ints(split_k)
    ways = reduction_ways(slots, split_k, device)
    reduction = *form.arguments, *shared, *ints(ways)
    return [
        Launch(text, "sum_pixels", (*common.arguments, *shared), (groups,), (threads,)),
        Launch(
            text,
            "reduce_split_k",
            reduction,
            (ceil_div(slots, reduction_threads // ways),),
            (reduction_threads,),
        ),
    ]


def reduction_ways(slots: int, split_k: int, device: Capabilities) -> int:
    """The work-items that share the reduction of one slot: a power of two."""
    most = min(_REDUCTION_THREADS, device.max_group) // 2
    wanted = max(1, min(split_k // 4, device.cores * _BUSY_ITEMS // slots, most))
    return 1 << wanted.bit_length() - 1


def useful_splits(tiles: int, steps: int, wave_size: int, least: int) -> list[int]:
    """The values of `split_k` that fill half a wave of `wave_size` tiles, or one to three whole ones."""
    wanted = {half_waves * wave_size // (2 * tiles) for half_waves in (1, 2, 4, 6)}
    return sorted({max(1, least, min(split_k, steps // 2)) for split_k in wanted})
