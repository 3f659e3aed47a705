"""Work on tensors of strings, done once for each run of one object.

Most of a large one is often padding, which is the same object again and again.
"""

from collections.abc import Callable

import numpy as np

from .dtypes import STRING
from .shapes import NDArray

# Finding runs takes about as long as a Python call for each of this many strings.
_FEW = 256


def _runs(flat: NDArray) -> tuple[NDArray, NDArray] | None:
    """The first string and the length of each, if they are long enough to be worth it."""
    if len(flat) < _FEW:
        return None
    addresses = np.frombuffer(flat, np.intp)
    is_bound = np.empty(len(flat) + 1, bool)
    is_bound[0] = is_bound[-1] = True
    np.not_equal(addresses[1:], addresses[:-1], out=is_bound[1:-1])
    if 2 * np.count_nonzero(is_bound) > len(flat):
        return None
    (bounds,) = is_bound.nonzero()
    return flat[bounds[:-1]], bounds[1:] - bounds[:-1]


def by_runs(function: Callable[[NDArray], NDArray], strings: NDArray) -> NDArray:
    """Apply an elementwise function of a vector."""
    flat = strings.ravel()
    runs = _runs(flat)
    result = function(flat) if runs is None else function(runs[0]).repeat(runs[1])
    return result.reshape(strings.shape)


def text_bytes(array: NDArray) -> int:
    """The total length of an array's strings; 0 for any other dtype."""
    if array.dtype != STRING:
        return 0
    flat = array.ravel()
    if (runs := _runs(flat)) is None:
        return sum(map(len, flat.tolist()))
    firsts, counts = runs
    return int(np.fromiter(map(len, firsts.tolist()), np.intp, len(firsts)) @ counts)
