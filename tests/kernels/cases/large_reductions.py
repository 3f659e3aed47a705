"""Reductions large enough to be taken in another order."""

import numpy as np

from tests.kernels.table import Case, sample

# 1,591 pixels, which don't divide by the 39 that are laid side by side.
_SHAPE = 2, 37, 43, 3
_WHOLE = sample(*_SHAPE, dtype="int32", low=-(2**30), high=2**30)
_RARE = sample(*_SHAPE, low=0, high=1) < 0.001

CASES = []
for axes, keep in [((2, 1), True), (-1, False), ((0, 2), False), (1, False), ((0, 1, 2, 3), True)]:
    CASES += [
        *[Case(op, _WHOLE, axes, keep_dims=keep) for op in ("Sum", "Max", "Min")],
        Case("Prod", _WHOLE | 1, axes, keep_dims=keep),
        Case("Mean", sample(*_SHAPE, low=0), axes, keep_dims=keep),
        Case("Any", _RARE, axes, keep_dims=keep),
        Case("All", ~_RARE, axes, keep_dims=keep),
    ]
CASES += [
    Case("Max", np.where(_RARE, np.nan, sample(*_SHAPE)), -1),
    Case("Softmax", sample(*_SHAPE)),
    Case("LogSoftmax", sample(*_SHAPE)),
    Case("BiasAddGrad", sample(*_SHAPE, low=0)),
]
