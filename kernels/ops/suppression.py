"""Non-maximum suppression: choosing the best boxes that don't overlap much."""

from typing import Any

import numpy as np

from ...schemas.dtypes import FLOAT16, FLOAT32, INT32
from ...schemas.shapes import NDArray, Spec, merge_dim
from ..autodiff import no_gradient
from ..builder import Builder, Sym
from ..context import checkpoint
from ..definition import Array, ArrayModule, Host
from ..registry import composite, op
from ..rules import as_int, common_dtype, known_int, require, with_rank

_COORDINATES = frozenset({FLOAT16, FLOAT32})


def _overlaps(box: NDArray, others: NDArray) -> NDArray:
    """Intersection over union. A box is a column: top, left, bottom, right and area."""
    sides = np.minimum(others[2:4], box[2:4, None]) - np.maximum(others[:2], box[:2, None])
    shared = np.maximum(sides[0], 0) * np.maximum(sides[1], 0)
    return np.where(shared > 0, shared / (box[4] + others[4] - shared), 0)


def _selection_shape(
    boxes: Spec, scores: Spec, most: Spec, *thresholds: Spec, pad_to_max_output_size: bool
) -> list[Spec]:
    dtype = common_dtype(_COORDINATES, boxes, scores, what="boxes and scores")
    count, corners = with_rank(boxes, 2, "boxes")
    require(corners in (4, None), f"boxes must have 4 columns, got {boxes}")
    merge_dim(count, with_rank(scores, 1, "scores")[0], "the numbers of boxes and scores")
    limit = known_int(most, "max_output_size")
    require(limit is None or limit >= 0, f"max_output_size must not be negative, got {limit}")
    for threshold in thresholds:
        common_dtype(_COORDINATES, threshold, what="thresholds")
        with_rank(threshold, 0, "a threshold")
    shape = (limit if pad_to_max_output_size else None,)
    return [Spec(INT32, shape), Spec(dtype, shape), Spec(INT32, ())]


@op(
    "NonMaxSuppressionV5",
    infer=_selection_shape,
    flops=lambda inputs, outputs, **_: 1000 * inputs[1].least_size,
    gradient=no_gradient,
    host_only="each choice depends on the one before",
    variable_time=True,
    widen=True,
)
def select_boxes(
    xp: ArrayModule,
    boxes: Array,
    scores: Array,
    max_output_size: Host,
    iou_threshold: Host,
    score_threshold: Host,
    soft_nms_sigma: Host,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Array]:
    require(0 <= iou_threshold <= 1, f"iou_threshold must be in [0, 1], got {iou_threshold}")
    require(soft_nms_sigma >= 0, f"soft_nms_sigma must not be negative, got {soft_nms_sigma}")
    limit, live = as_int(max_output_size), np.flatnonzero(scores > score_threshold)
    ends, scores = boxes[live].T, scores[live]
    low, high = np.minimum(ends[:2], ends[2:]), np.maximum(ends[:2], ends[2:])
    columns = np.vstack([low, high, (high - low).prod(axis=0)])
    chosen: list[int] = []
    chosen_scores = []
    while len(live) and len(chosen) < limit:
        checkpoint()
        best = scores.argmax()
        chosen.append(live[best])
        chosen_scores.append(scores[best])
        overlaps = _overlaps(columns[:, best], columns)
        if soft_nms_sigma > 0:
            scores = scores * np.exp(-0.5 / soft_nms_sigma * overlaps * overlaps)
            kept = scores > score_threshold
        else:
            kept = ~(overlaps > iou_threshold)
        kept[best] = False
        live, scores, columns = live[kept], scores[kept], columns.compress(kept, axis=1)
    size = limit if pad_to_max_output_size else len(chosen)
    indices, final_scores = np.zeros(size, INT32), np.zeros(size, FLOAT32)
    indices[: len(chosen)], final_scores[: len(chosen)] = chosen, chosen_scores
    return [indices, final_scores, np.array(len(chosen), INT32)]


_EARLIER: Any = {"gradient": no_gradient, "host_inputs": (2,)}


@composite("NonMaxSuppressionV4", **_EARLIER)
def select_and_count(
    g: Builder,
    boxes: Sym,
    scores: Sym,
    max_output_size: Sym,
    iou_threshold: Sym,
    score_threshold: Sym,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Sym]:
    inputs = boxes, scores, max_output_size, iou_threshold, score_threshold, 0.0
    return g.ops("NonMaxSuppressionV5", *inputs, pad_to_max_output_size=pad_to_max_output_size)[::2]


@composite("NonMaxSuppressionV3", **_EARLIER)
def select_above_score(
    g: Builder, boxes: Sym, scores: Sym, max_output_size: Sym, iou: Sym, score_threshold: Sym
) -> Sym:
    return g.op("NonMaxSuppressionV4", boxes, scores, max_output_size, iou, score_threshold)


@composite("NonMaxSuppressionV2", **_EARLIER)
def select(g: Builder, boxes: Sym, scores: Sym, max_output_size: Sym, iou_threshold: Sym) -> Sym:
    return g.op("NonMaxSuppressionV3", boxes, scores, max_output_size, iou_threshold, -np.inf)


@composite("NonMaxSuppression", **_EARLIER)
def select_by_attribute(
    g: Builder, boxes: Sym, scores: Sym, max_output_size: Sym, *, iou_threshold: float = 0.5
) -> Sym:
    return g.op("NonMaxSuppressionV2", boxes, scores, max_output_size, iou_threshold)
