"""The nodes that interpolate an image at positions which are data. Their vectors lie along the channels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ...core.resizing import TRIAL_ELEMENTS, resized, resized_with, trial_shapes
from ...ops.sampling.points import FEW_CHANNELS, Interpolation, interpolated, points_recipe
from ...ops.sampling.regions import Pooling, pooled_regions, regions_recipe
from ..ir import Op, Target
from .views import broadcast

#: The length of a sampled axis in a check, and how far a position's rounding may then move a result of size 1.
_TRIAL_LENGTH, _POSITION_ERROR = 7, 1e-4


@dataclass(frozen=True)
class _Sampling(Op):
    #: The last of the axes after the batch that hold channels.
    channel_axis: int
    #: Whether it reads enough of the input to pay for a copy with the channels last.
    reorders: bool

    has_reference = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        if name not in ("input", "output") or shape[self.channel_axis] < FEW_CHANNELS:
            return tuple(range(len(shape)))
        return 0, *range(self.channel_axis + 1, len(shape)), *range(1, self.channel_axis + 1)

    def accepts(self, name: str, layout: Layout) -> bool:
        if name not in ("input", "output") or layout.shape[self.channel_axis] < FEW_CHANNELS:
            return True
        return layout.is_contiguous_along(self.channel_axis) or (name == "input" and not self.reorders)


@dataclass(frozen=True)
class Sample(_Sampling):
    """Interpolates at points. Its operands are those of `points_recipe`, but need only broadcast."""

    how: Interpolation

    wide_inputs = frozenset({"points", "origin0", "origin1", "origin2"})

    @property
    def is_step(self) -> bool:
        return self.how.taps == 1

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        shape, rank = layouts["output"].shape, layouts["points"].shape[-1]
        shapes = {"input": shape[:-rank] + layouts["input"].shape[-rank:], "points": (*shape, rank)}
        expanded = {name: broadcast(layout, shapes.get(name, shape)) for name, layout in layouts.items()}
        return points_recipe(self.how, expanded, self.channel_axis, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Sample", dict[str, Layout]]]:
        whole, rank = layouts["output"].shape, layouts["points"].shape[-1]
        lengths = [min(length, _TRIAL_LENGTH) for length in layouts["input"].shape[-rank:]]
        for shape in trial_shapes(whole, dict.fromkeys(range(len(whole)), 1.0), TRIAL_ELEMENTS):
            shapes = {"input": (*shape[:-rank], *lengths), "points": (*shape, rank)}
            yield (
                self,
                {name: resized_with(layout, shapes.get(name, shape)) for name, layout in layouts.items()},
            )

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        y = interpolated(self.how, arrays)
        return {"output": _near(y, arrays) if self.how.taps > 1 else Expected(y)}


@dataclass(frozen=True)
class RoiAlign(_Sampling):
    """Its operands are those of `regions_recipe`."""

    how: Pooling

    wide_inputs = frozenset({"regions"})

    @property
    def name(self) -> str:
        return "roi_align"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return regions_recipe(self.how, layouts, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["RoiAlign", dict[str, Layout]]]:
        (images, channels, *size), (regions, _, *bins) = layouts["input"].shape, layouts["output"].shape
        count = min(regions, _TRIAL_LENGTH)
        shapes = {
            "input": (min(images, 2), channels, *(min(length, _TRIAL_LENGTH) for length in size)),
            "regions": (count, 4), "images": (count,),
            "output": (count, channels, *(min(length, _TRIAL_LENGTH) for length in bins)),
        }  # fmt: skip
        yield self, {name: resized(layout, shapes[name]) for name, layout in layouts.items()}

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        count = len(arrays["images"])
        arrays["images"][...] = rng.integers(len(arrays["input"]), size=count)
        corners = np.sort(rng.uniform(-2, _TRIAL_LENGTH + 2, (count, 2, 2)), 1)
        arrays["regions"][...] = corners.reshape(count, 4) / (self.how.scale or 1)

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        return {"output": _near(pooled_regions(self.how, arrays), arrays)}


def _near(values: Array, arrays: Mapping[str, Array]) -> Expected:
    return Expected(
        values, (ELEMENT_TYPES[arrays["output"].dtype].tolerance + _POSITION_ERROR) * (4 + abs(values))
    )
