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
