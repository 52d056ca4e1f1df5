"""Detection"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ...core.element_types import FLOAT32
from ...core.errors import ArgumentError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.ops.boxes import ListBoxes, Suppress
from ...ops.nms.recipe import MOST_BOXES
from .registry import AfterCount, operator


def _bad_limits(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    if any(constants[place].size != 1 for place in (2, 3, 4) if place in constants):
        return "a limit or threshold that is not one number"
    if 3 in constants and not 0 <= (overlap := constants[3].item()) <= 1:
        return f"iou_threshold={overlap:g}, which must be from 0 to 1"
    return None


@operator("NonMaxSuppression", objection=_bad_limits)
def non_max_suppression(
    g: Graph, boxes: Value, scores: Value, max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None, score_threshold: Value | None = None, *, center_point_box: Literal[0, 1] = 0,
) -> Value | AfterCount:  # fmt: skip
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError("it needs boxes (images, count, 4) and scores (images, classes, count)")
    images, classes, count = scores.shape
    if count > MOST_BOXES:
        raise ArgumentError(f"it takes up to {MOST_BOXES:,} boxes")
    given = {"most": max_output_boxes_per_class, "overlap": iou_threshold, "threshold": score_threshold}
    numbers = {
        name: g.reshape(g.constant(0 if x is None else x, np.int64 if name == "most" else FLOAT32), ())
        for name, x in given.items()
    }
    most = MOST_BOXES if (known := numbers["most"].array) is None else known.item()
    if most < 1 or not scores.size:
        return g.full((0, 3), 0, np.int64)
    capacity = count if most >= MOST_BOXES else min(most, count)
    kept, counts = g.add_many(
        Suppress(score_threshold is not None, bool(center_point_box)),
        {"boxes": g.cast(boxes, FLOAT32), "scores": g.cast(scores, FLOAT32), **numbers},
        {"kept": ((images, classes, capacity), np.int32), "counts": ((images, classes), np.int32)},
    )
    ends = g.cumulative_sum(g.cast(g.reshape(counts, (images * classes,)), np.int64), 0)
    return AfterCount(_listed, g.gather(ends, -1, 0), (kept, ends))


def _listed(g: Graph, total: int, kept: Value, ends: Value) -> Value:
    return g.add(ListBoxes(), {"kept": kept, "ends": ends}, (total, 3), np.int64)
