"""Memory planning: blocks of working memory share a buffer when their live ranges do not overlap."""

from collections.abc import Hashable, Mapping, Sequence

#: The buffer freed last is probably still in the cache, so it is preferred even if this many times too large.
_SLACK = 4
#: Only this many idle buffers, those freed last, are considered for a block. It keeps the pass linear.
_MOST_CONSIDERED = 256


def share_buffers(steps: Sequence[Mapping[Hashable, int]]) -> tuple[dict[Hashable, int], list[int]]:
    """Assigns blocks to buffers, greedily. `steps` has, for each step, the bytes of each block that it touches.

    Returns the index of each block's buffer, and the buffers' sizes, largest first.
    """
    last_use = {block: index for index, blocks in enumerate(steps) for block in blocks}
    buffers: dict[Hashable, int] = {}
    sizes: list[int] = []
    idle: list[int] = []  # the latest last
    for index, blocks in enumerate(steps):
        for block in sorted((block for block in blocks if block not in buffers), key=lambda b: -blocks[b]):
            nbytes, recent = blocks[block], idle[: -_MOST_CONSIDERED - 1 : -1]
            fitting = [buffer for buffer in recent if sizes[buffer] >= nbytes]
            if fitting:
                warm = (buffer for buffer in fitting if sizes[buffer] <= _SLACK * nbytes)
                chosen = next(warm, min(fitting, key=sizes.__getitem__))
            elif recent:
                chosen = max(recent, key=sizes.__getitem__)
            else:
                chosen = len(sizes)
                sizes.append(0)
            if recent:
                del idle[-1 - recent.index(chosen)]
            buffers[block], sizes[chosen] = chosen, max(sizes[chosen], nbytes)
        idle += [buffers[block] for block in blocks if last_use[block] == index][::-1]
    # A model's programs share buffers by index, so sorting by size pairs large buffers with large ones.
    ranks = {buffer: rank for rank, buffer in enumerate(sorted(range(len(sizes)), key=lambda b: -sizes[b]))}
    return {block: ranks[buffer] for block, buffer in buffers.items()}, sorted(sizes, reverse=True)
