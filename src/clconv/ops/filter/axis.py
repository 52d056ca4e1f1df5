"""A filter along one axis, and what it finds beyond the border."""

from typing import NamedTuple

import numpy as np

from ...core.layout import Array

SCIPY_MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
MODES = (*SCIPY_MODES, "renormalize")

#: The index that `sources` gives for a position which holds the fill value, and no element.
NOWHERE = -1


def sources(positions: Array, length: int, mode: str) -> Array:
    """The index of the element that each position reads under the border `mode`, or NOWHERE."""
    if mode == "nearest":
        return np.asarray(np.clip(positions, 0, length - 1))
    if mode in ("constant", "renormalize"):
        return np.where((positions >= 0) & (positions < length), positions, NOWHERE)
    phase = positions % period(length, mode)
    return np.where(phase < length, phase, 2 * length - phase - (1 if mode == "reflect" else 2))


def period(length: int, mode: str) -> int:
    """The distance at which an axis repeats, under a mode that makes it periodic."""
    return {"wrap": length, "reflect": 2 * length, "mirror": max(2 * length - 2, 1)}[mode]


def border_sources(length: int, before: int, after: int, mode: str) -> Array:
    """`sources` of the `before + 1` positions in front of the axis and the `after + 1` behind it."""
    return sources(np.r_[-before - 1 : 0, length : length + after + 1], length, mode)


class AxisFilter(NamedTuple):
    """output[i] is the sum of taps[k] * input[i - before + k]."""

    #: The taps in float64, as bytes so that the filter can be hashed.
    data: bytes
    before: int
    mode: str
    #: Whether it is a plain mean, or after `unscaled` a plain sum.
    is_box: bool = False

    @classmethod
    def of(cls, taps: Array, mode: str, origin: int = 0) -> "AxisFilter":
        return cls(np.asarray(taps, np.float64).tobytes(), len(taps) // 2 + origin, mode)

    @classmethod
    def box(cls, size: int, mode: str, origin: int = 0) -> "AxisFilter":
        return cls.of(np.full(size, 1 / size), mode, origin)._replace(is_box=True)

    @property
    def taps(self) -> Array:
        return np.frombuffer(self.data, np.float64)

    @property
    def size(self) -> int:
        return len(self.data) // 8

    @property
    def after(self) -> int:
        return self.size - 1 - self.before

    @property
    def radius(self) -> int:
        return max(self.before, self.after)

    @property
    def is_identity(self) -> bool:
        return self.data == IDENTITY.data

    @property
    def keeps_level(self) -> bool:
        """Whether a flat signal comes out as it went in."""
        return bool(abs(self.taps.sum() - 1) < 1e-12)

    @property
    def is_average(self) -> bool:
        """Whether each output lies within the range of its window."""
        return self.keeps_level and bool(self.taps.min() >= 0)

    def unscaled(self) -> "AxisFilter":
        """A box with taps of one."""
        return self._replace(data=np.ones(self.size).tobytes())

    @property
    def is_sum(self) -> bool:
        """Whether it is a box with taps of one."""
        return self.is_box and bool(self.taps[0] == 1)

    def folded(self, length: int) -> "AxisFilter":
        """An equivalent, shorter filter for an axis of this length: taps that always read one element are added up."""
        if self.radius <= length:
            return self
        offsets = np.arange(self.size) - self.before
        if self.mode in ("wrap", "reflect", "mirror"):
            cycle = period(length, self.mode)
            first = -min(self.before, max(cycle // 2, cycle - 1 - self.after))
            offsets = (offsets - first) % cycle + first
        else:
            offsets = np.clip(offsets, -length, length)
        first = int(offsets.min())
        return AxisFilter(np.bincount(offsets - first, self.taps).tobytes(), -first, self.mode)

    @property
    def margins(self) -> tuple[int, int]:
        """How many outputs at each end lose taps to the border."""
        return (self.before, self.after) if self.mode == "renormalize" else (0, 0)

    def kept(self, length: int) -> Array:
        """The sum of the taps that "renormalize" keeps: for each output in the margins, and once for all between."""
        if self.mode != "renormalize":
            return np.asarray(self.taps.sum()).reshape(1)
        length = min(length, self.size)
        starts = self.before - np.arange(length)
        running = np.r_[0, np.cumsum(self.taps)]
        return np.asarray(running[np.minimum(starts + length, self.size)] - running[np.maximum(starts, 0)])

    def window(self, position: int, length: int) -> tuple[Array, Array]:
        """The sources and the weights of one output, for references."""
        found = sources(position - self.before + np.arange(self.size), length, self.mode)
        if self.mode != "renormalize":
            return found, self.taps
        inside = self.taps[found != NOWHERE]
        return found[found != NOWHERE], inside * (self.taps.sum() / inside.sum())


IDENTITY = AxisFilter.box(1, "nearest")
