"""More boxes than suppression compares at once."""

import numpy as np

from tests.kernels.table import Case, sample

_CORNERS = sample(400, 2, low=0, high=6)
_BOXES = np.hstack([_CORNERS, _CORNERS + sample(400, 2, low=0.5, high=2)])
_SCORES = sample(400, low=0, high=1)

CASES = [
    Case("NonMaxSuppressionV3", _BOXES, scores, most, overlap, 0.1)
    for scores, most, overlap in [
        (_SCORES, 400, 0.3),
        (_SCORES, 60, 0.7),
        (_SCORES.round(1), 400, 0.4),
    ]
]

# The best few boxes are enough; or only a second, longer list is; or none short of all.
for most, overlap in [(5, 0.5), (30, 0.02), (60, 0.0)]:
    CASES += [
        Case("NonMaxSuppressionV3", _BOXES, scores, most, overlap, -1.0)
        for scores in (_SCORES - 0.9, _SCORES.round(1))
    ]
CASES += [
    Case("NonMaxSuppressionV5", _BOXES, _SCORES, most, 0.5, 0.1, sigma)
    for most, sigma in [(5, 0.5), (40, 0.01)]
]
_SHARED, _BY_CLASS = _BOXES.reshape(2, 200, 1, 4), sample(2, 200, 6, low=0, high=1)
CASES += [
    Case("CombinedNonMaxSuppression", _SHARED, _BY_CLASS, *sizes, overlap, 0.1, clip_boxes=False)
    for *sizes, overlap in [(10, 10, 0.5), (2, 11, 0.5), (1, 10, 0.5), (20, 70, 0.0)]
]
CASES += [
    Case("CombinedNonMaxSuppression", _SHARED, _BY_CLASS, 4, 4, 2.0, 9.0, error=r"in \[0, 1\]")
]
