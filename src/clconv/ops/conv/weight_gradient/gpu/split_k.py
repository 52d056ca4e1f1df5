"""Split-K for the GPU's kernels: work-groups share out the pixels, and a second launch adds their partial sums."""

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div
from .....core.recipe import Argument, Launch, Operand, Recipe, Scratch, ints, longs
from ...chunked import Chunked
from ...composing import rewired
from ...im2col import im2col_macros
from ...params import KernelParams, kernel_params
from ..formulation import Formulation

#: Matrix units truncate each addition, so their error grows with the pixels and not with their square root.
LONGEST_UNIT_SUM = 2**16
_REDUCTION_THREADS = 256
#: Work-items that keep one compute unit's loads busy.
_BUSY_ITEMS = 1024


def split_launches(
    form: Formulation, device: Capabilities, common: KernelParams, text: str, *, slots: int, split_k: int, groups: int,
    threads: int, needs_reduction: bool = True,
) -> list[Launch]:  # fmt: skip
    """The main launch and its reduction. Each split fills `slots` slots of four partial sums.

    `text` includes split_k.cl, and defines `entry_at` and `sum_pixels(SPLIT_PARAMETERS)`. If there is one split and
    no reduction, that kernel takes `CONV_PARAMETERS, RESULT_PARAMETERS` instead.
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
    )
    if not needs_reduction:
        return [Launch(text, "sum_pixels", (*common.arguments, *form.arguments), (groups,), (threads,))]
    text += source.include(__file__, "split_k_reduction.cl")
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


def chunked_recipe(
    form: Formulation, chunked: Chunked, device: Capabilities, text: str, *, tiles: int, accumulators: int,
    split_k: int, threads: int, needs_reduction: bool = True,
) -> Recipe:  # fmt: skip
    """All the launches for a kernel that reads `chunked` operands, with so many `accumulators` in each tile.

    `text` is as for `split_launches`. It gets the macros of im2col.cl, and TRUE_PITCH, the columns of one tap.
    """
    conv, copies = chunked.conv, chunked.copies
    pitch = form.conv.in_channels if chunked.folds else conv.in_channels
    text = im2col_macros(conv, conv.in_channels) + source.defines(TRUE_PITCH=pitch) + text
    summing, *reduction = split_launches(
        form, device, kernel_params(conv, device), text, slots=tiles * accumulators // 4, split_k=split_k,
        groups=tiles * split_k, threads=threads, needs_reduction=needs_reduction,
    )  # fmt: skip
    summing = rewired(summing, lambda a: copies.get(a.name, a) if isinstance(a, Operand) else a)
    return Recipe(tuple(map(form.wired, (*chunked.launches, summing, *reduction))))


def reduction_ways(slots: int, split_k: int, device: Capabilities) -> int:
    """The work-items that share the reduction of one slot: a power of two."""
    most = min(_REDUCTION_THREADS, device.max_group) // 2
    wanted = max(1, min(split_k // 4, device.cores * _BUSY_ITEMS // slots, most))
    return 1 << wanted.bit_length() - 1


def useful_splits(tiles: int, steps: int, wave_size: int, least: int) -> list[int]:
    """The values of `split_k` that fill half a wave of `wave_size` tiles, or one to three whole ones."""
    wanted = {half_waves * wave_size // (2 * tiles) for half_waves in (1, 2, 4, 6)}
    return sorted({max(1, least, min(split_k, steps // 2)) for split_k in wanted})
