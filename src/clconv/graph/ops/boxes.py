"""Non-maximum suppression. It is two nodes, since the length of its result is known only after the first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...core.comparison import Expected
from ...core.layout import Array, Layout
from ...core.recipe import Recipe
from ...ops.nms.recipe import listing_recipe, suppression_recipe
from ...ops.nms.reference import kept_boxes
from ..ir import Target
from .dense import DenseOp

#: The images, the classes, the boxes and the most that are kept, in a check.
_IMAGES, _CLASSES, _BOXES, _CAPACITY = 2, 3, 601, 150


@dataclass(frozen=True)
class Suppress(DenseOp):
    """Finds the boxes to keep for each image and class. Its operands are those of `suppression_recipe`."""

    has_threshold: bool
    #: Whether a box is its centre and its size, and not two opposite corners.
    has_centres: bool
    #: Set only to try the kernels for many boxes on a few.
    chunks: int | None = None

    keeps_float32 = is_step = True
    wide_inputs = frozenset({"boxes", "scores", "overlap", "threshold"})

    @property
    def name(self) -> str:
        return "non_max_suppression"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return suppression_recipe(
            layouts["scores"].shape, layouts["kept"].shape[2], target.device,
            has_threshold=self.has_threshold, has_centres=self.has_centres, chunks=self.chunks,
        )  # fmt: skip

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Suppress", dict[str, Layout]]]:
        rows = _IMAGES, _CLASSES
        shapes = {
            "boxes": (_IMAGES, _BOXES, 4),
            "scores": (*rows, _BOXES),
            "kept": (*rows, _CAPACITY),
            "counts": rows,
        }
        small = {name: Layout.dense(shapes.get(name, ()), layout.dtype) for name, layout in layouts.items()}
        return ((replace(self, chunks=chunks), small) for chunks in (1, 2))

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        """Whole numbers give equal scores, and overlaps that are the same on every device."""
        for name in "boxes", "scores":
            arrays[name][...] = rng.integers(0, 20, arrays[name].shape)
        arrays["most"][...], arrays["overlap"][...], arrays["threshold"][...] = _CAPACITY, 0.3, 4

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        kept, counts = np.full(arrays["kept"].shape, -1), np.zeros(arrays["counts"].shape)
        overlap, threshold = (
            float(arrays["overlap"]),
            float(arrays["threshold"]) if self.has_threshold else None,
        )
        for row in np.ndindex(counts.shape):
            found = kept_boxes(
                arrays["boxes"][row[0]], arrays["scores"][row], overlap, threshold, self.has_centres
            )
            counts[row] = count = min(len(found), int(arrays["most"]))
            kept[row][:count] = found[:count]
        return {"kept": Expected(kept, np.where(kept < 0, np.inf, 0)), "counts": Expected(counts)}


@dataclass(frozen=True)
class ListBoxes(DenseOp):
    """Lists what `Suppress` has kept. Its operands are those of `listing_recipe`."""

    @property
    def name(self) -> str:
        return "list_boxes"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return listing_recipe(layouts["kept"].shape, layouts["output"].shape[0], target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["ListBoxes", dict[str, Layout]]]:
        shapes = {
            "kept": (_IMAGES, _CLASSES, _CAPACITY),
            "ends": (_IMAGES * _CLASSES,),
            "output": (_CAPACITY, 3),
        }
        yield self, {name: Layout.dense(shapes[name], layout.dtype) for name, layout in layouts.items()}

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        arrays["ends"][...] = 0, 7, 7, 8, _CAPACITY, _CAPACITY

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        kept, counts = arrays["kept"], np.diff(arrays["ends"], prepend=0)
        images, classes, places = np.nonzero(np.arange(kept.shape[2]) < counts.reshape(*kept.shape[:2], 1))
        return {"output": Expected(np.stack([images, classes, kept[images, classes, places]], 1))}
