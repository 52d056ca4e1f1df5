"""Builds selection networks in which neighbouring windows share their work.

It follows Adams, "Fast Median Filters Using Separable Sorting Networks" (2021), for any footprint and rank. What a run
of windows has in common is sorted once, and cut down to the elements that can still be a result. Each half of the run
then merges in what it has in common besides.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

#: An element's place in the input, as (y, z, x). The windows of a run lie one below another.
Cell = tuple[int, int, int]
#: A load, as ("at", y, z, x); a comparison of two earlier steps, as ("lower" or "higher", a, b).
Step = tuple[str, *tuple[int, ...]]


class Network(NamedTuple):
    #: The steps by their numbers, in the order in which to compute them.
    steps: dict[int, Step]
    #: The step that gives each window's result.
    results: list[int]

    @property
    def source(self) -> str:
        """Defines NETWORK, a block of statements that reads with `at(y, z, x)` and calls `emit(window, keys)`."""
        lines = []
        for number, (name, *operands) in self.steps.items():
            arguments = ", ".join(f"{'' if name == 'at' else 'v'}{one}" for one in operands)
            lines.append(f"const keys v{number} = {name}({arguments});")
            lines += [
                f"emit({window}, v{number});" for window, step in enumerate(self.results) if step == number
            ]
        return "#define NETWORK " + " \\\n    ".join(lines) + "\n"


@lru_cache(maxsize=64)
def selection_network(cells: frozenset[Cell], rank: int, run: int) -> Network:
    """Selects element `rank` of each of `run` windows. The first has these `cells`."""
    builder = _Builder()
    windows = [frozenset((y + down, z, x) for y, z, x in cells) for down in range(run)]
    results = builder.select(windows, frozenset(), [], rank)
    steps = list(builder.numbers)
    # Every step is numbered after its operands, so one sweep backwards finds those that a result needs.
    needed = set(results)
    for number in reversed(range(len(steps))):
        if number in needed and steps[number][0] != "at":
            needed.update(steps[number][1:])
    return Network({number: steps[number] for number in sorted(needed)}, results)


class _Builder:
    """Its lists are of steps' numbers, in the order of their values. An equal step is made only once."""

    def __init__(self) -> None:
        self.numbers: dict[Step, int] = {}
        self._sorted: dict[frozenset[Cell], list[int]] = {}

    def select(
        self, windows: Sequence[frozenset[Cell]], merged: frozenset[Cell], kept: list[int], rank: int
    ) -> list[int]:
        """`kept` is what remains of the `merged` cells, and `rank` counts from its first."""
        common = frozenset.intersection(*windows)
        added = self._sort(common - merged)
        if len(windows) == 1:
            return [self._element(kept, added, rank)]
        too_low = max(rank - (len(windows[0]) - len(common)), 0)
        kept, half = self._merge(kept, added)[too_low : rank + 1], len(windows) // 2
        halves = windows[:half], windows[half:]
        return [result for part in halves for result in self.select(part, common, kept, rank - too_low)]

    def _step(self, step: Step) -> int:
        return self.numbers.setdefault(step, len(self.numbers))

    def _compare(self, name: str, a: int, b: int) -> int:
        return self._step((name, min(a, b), max(a, b)))

    def _exchange(self, a: int, b: int) -> list[int]:
        return [self._compare("lower", a, b), self._compare("higher", a, b)]

    def _sort(self, cells: frozenset[Cell]) -> list[int]:
        if len(cells) <= 1:
            return [self._step(("at", *cell)) for cell in cells]
        if cells not in self._sorted:
            axis, places = next(
                (a, found) for a in range(3) if len(found := sorted({c[a] for c in cells})) > 1
            )
            # Rows are cut where the runs' common parts begin, so that the same blocks of rows recur.
            cut = places[len(places) // 2] if axis else max(places[1:], key=lambda y: (y + 1) & -(y + 1))
            first = frozenset(cell for cell in cells if cell[axis] < cut)
            self._sorted[cells] = self._merge(self._sort(first), self._sort(cells - first))
        return self._sorted[cells]

    def _merge(self, a: list[int], b: list[int]) -> list[int]:
        """Batcher's odd-even merge, for any two lengths (Knuth, volume 3, section 5.3.4)."""
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            return self._exchange(a[0], b[0])
        even, odd = self._merge(a[::2], b[::2]), self._merge(a[1::2], b[1::2])
        pairs = list(zip(odd, even[1:], strict=False))
        exchanged = [step for pair in pairs for step in self._exchange(*pair)]
        return [even[0], *exchanged, *odd[len(pairs) :], *even[len(pairs) + 1 :]]

    def _element(self, a: list[int], b: list[int], rank: int) -> int:
        """Element `rank` of two sorted lists: the least, over all ways to take `rank + 1`, of the greatest taken."""
        best = None
        for from_a in range(max(rank + 1 - len(b), 0), min(rank + 1, len(a)) + 1):
            last = a[:from_a][-1:] + b[: rank + 1 - from_a][-1:]
            greatest = self._compare("higher", *last) if len(last) == 2 else last[0]
            best = greatest if best is None else self._compare("lower", best, greatest)
        assert best is not None
        return best
