"""Other sizes of a problem's arrays, on which its kernels can be checked cheaply.

A kernel takes most lengths as arguments, but its macros may depend on their remainders and on the arrays' strides. So
these functions only propose sizes, and the caller takes the first that compiles to the same source.
"""

import math
from collections.abc import Iterator, Mapping

from .layout import Layout, Shape
from .window import Windows

#: Lengths and gaps that are equal modulo this many elements leave every stride as aligned as it was.
_PERIOD = 16
#: Enough elements for several work-groups of an element-wise kernel, or for several of a CPU's tasks.
TRIAL_ELEMENTS = 2**15
#: Enough pixels for a few of the largest tiles of a matrix product.
_TRIAL_PIXELS = 512


def trial_shapes(shape: Shape, proportions: Mapping[int, float], size: int) -> Iterator[Shape]:
    """Shapes of about `size` elements, and then larger ones up to `shape`, which comes last.

    Only the axes in `proportions` change, toward lengths in those proportions, and an axis of length 1 stays. The first
    shape has odd lengths, which leave a partial tile at every edge.
    """
    found = [
        _steps_toward(shape, proportions, size, 4)[-1],
        *_steps_toward(shape, proportions, size, _PERIOD)[::-1],
    ]
    odd = tuple(n | 1 if axis in proportions else n for axis, n in enumerate(found[0]))
    return iter(dict.fromkeys([odd, *found]))


def _steps_toward(shape: Shape, proportions: Mapping[int, float], size: int, period: int) -> list[Shape]:
    """`shape`, and what it becomes as one axis after another is halved or doubled. Lengths keep their remainders."""
    steps, lengths = [shape], list(shape)
    axes = [axis for axis in proportions if shape[axis] > 1]
    while axes and math.prod(lengths) < size // 2:
        axis = min(axes, key=lambda axis: lengths[axis] / proportions[axis])
        lengths[axis] += max(lengths[axis] // period, 1) * period
    if tuple(lengths) != shape:
        return [shape, tuple(lengths)]
    while math.prod(lengths) > 2 * size and (axes := [axis for axis in axes if lengths[axis] >= 2 * period]):
        axis = max(axes, key=lambda axis: lengths[axis] / proportions[axis])
        lengths[axis] -= lengths[axis] // (2 * period) * period
        steps.append(tuple(lengths))
    return steps


def shortened(length: int) -> int:
    """A length of a few dozen at most, which leaves strides as aligned as `length` does."""
    return min(length, length % _PERIOD + 2 * _PERIOD)


def resized(layout: Layout, shape: Shape) -> Layout:
    """A layout of another shape, with the same order of axes, directions, broadcasts, and gaps where it had gaps."""
    if shape == layout.shape:
        return layout
    strides, old_span, span = list(layout.strides), 1, 1
    for axis in reversed(layout.order):
        if layout.shape[axis] > 1 and (step := abs(layout.strides[axis])):
            gap = step - old_span
            new_step = span + (gap and (gap - 1) % _PERIOD + 1)
            strides[axis] = new_step if layout.strides[axis] > 0 else -new_step
            old_span, span = step * layout.shape[axis], new_step * shape[axis]
    for axis in reversed(range(len(shape))):
        if layout.shape[axis] == 1 < shape[axis]:
            strides[axis], span = span, span * shape[axis]
    return layout._replace(shape=shape, strides=tuple(strides))


def resized_with(layout: Layout, shape: Shape) -> Layout:
    """`resized` for an array that broadcasts to `shape`: its axes of length 1 stay so."""
    lengths = zip(layout.shape, shape[len(shape) - len(layout.shape) :], strict=True)
    return resized(layout, tuple(new if old > 1 else old for old, new in lengths))


def trial_images(small: Layout, large: Layout, windows: Windows) -> Iterator[tuple[Layout, Layout]]:
    """Other sizes for two (N, C, ...) arrays, where `large` has a window for each pixel of `small`.

    A batch of two comes first, since a kernel that is made for one image also serves many.
    """
    batch, channels, *size = small.shape
    # Rows are longer than columns, since a CPU's kernels work along them.
    proportions = {axis: 2.0**axis for axis in range(2, len(small.shape))}
    for images in dict.fromkeys((2, min(batch, 2), batch)):
        for shape in trial_shapes((images, channels, *size), proportions, _TRIAL_PIXELS * channels):
            axes = zip(windows, large.shape[2:], size, shape[2:], strict=True)
            lengths = [length + (new - old) * window.stride for window, length, old, new in axes]
            if min(lengths) > 0:
                yield resized(small, shape), resized(large, (images, large.shape[1], *lengths))
