"""Alternates the direction in which a GPU's convolutions traverse large arrays, for the sake of the L2 cache.

A layer starts at the end of its largest input that the layer before touched last, which the cache still holds.
"""

from collections.abc import Collection, Sequence

from .placement import Block, Placed

#: A smaller array stays in the cache whole.
LEAST_BYTES = 2**22


def running_backwards(nodes: Sequence[Placed], able: Collection[int]) -> list[int]:
    """Which of the `able` nodes, by their index, should take their pixels last to first."""
    went_backwards: dict[Block, bool] = {}
    chosen = []
    for index, (node, places) in enumerate(nodes):
        touched = [places[name] for name in node.inputs if places[name].block in went_backwards]
        largest = max(touched, key=lambda place: place.layout.nbytes, default=None)
        if (
            index in able
            and largest
            and largest.layout.nbytes >= LEAST_BYTES
            and not went_backwards[largest.block]
        ):
            chosen.append(index)
        went_backwards |= {
            place.block: index in chosen[-1:] for place in places.values() if not place.block.constant
        }
    return chosen
