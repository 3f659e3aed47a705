"""What the ops that take tensors of indices share: checking them, and scattering by them."""

from typing import Any

import numpy as np

from ...schemas.dtypes import COMPLEXES, FLOAT32, FLOATS, INT32, INT64, real_dtype
from ...schemas.shapes import show_shape
from ..builder import Sym
from ..context import checkpoint, fail_if
from ..definition import Array, ArrayModule

# Up to this many indices, Python's min and max are quicker than NumPy's.
_FEW = 32
# Elements scattered at a time, each of which needs an int64 position.
_CHUNK = 1 << 18


def check_range(xp: ArrayModule, indices: Array, limit: int, what: str = "indices") -> None:
    """Fail the run unless every index is in [0, limit). A GPU goes on, and wraps the others."""
    if xp is np and indices.size:
        if indices.size <= _FEW:
            few = indices.ravel().tolist()
            if min(few) >= 0 and max(few) < limit:
                return
        elif indices.min() >= 0 and indices.max() < limit:
            return
    wide = indices.astype(INT64, copy=False)
    refuse(xp, (wide < 0) | (wide >= limit), indices, what, f"is not in [0, {limit})")


def refuse(xp: ArrayModule, bad: Array, values: Array, what: str, complaint: str) -> None:
    """Fail the run if any of `bad` is true, and quote the first such entry of `values`."""

    def message() -> str:
        position = tuple(map(int, np.unravel_index(int(xp.argmax(bad)), bad.shape)))
        where = show_shape(position) if position else ""
        return f"{what}{where} = {values[position].tolist()} {complaint}"

    fail_if(bad, message)


def combine_rows(xp: ArrayModule, ufunc: str, table: Array, rows: Array, updates: Array) -> Array:
    """`table[rows[i]] = ufunc(table[rows[i]], updates[i])` for each i, rows repeated or not.

    `table` is a contiguous matrix of the caller's own, which may be written to. `ufunc` is add,
    maximum or minimum.
    """
    dtype = table.dtype
    if not table.size:
        return table
    if dtype in COMPLEXES:
        parts = [xp.ascontiguousarray(x).view(real_dtype(dtype)) for x in (table, updates)]
        return combine_rows(xp, ufunc, parts[0], rows, parts[1]).view(dtype)
    if dtype.itemsize < 4:
        # A GPU has no atomic operations this narrow.
        table = table.astype(FLOAT32 if dtype in FLOATS else INT32)
    # NumPy's `at` is many times quicker on vectors than on matrices.
    flat, width = table.reshape(-1), table.shape[1]
    step, columns = max(1, _CHUNK // width), xp.arange(width)
    for start in range(0, len(rows), step):
        checkpoint()
        positions = rows[start : start + step, None].astype(INT64) * width + columns
        values = updates[start : start + step].astype(table.dtype, copy=False)
        getattr(xp, ufunc).at(flat, positions.reshape(-1), values.reshape(-1))
    return table.astype(dtype, copy=False)


def size_along(x: Sym, axis: Any) -> Sym:
    """The size of one axis of a tensor. `axis` is an integer or a Sym, and may be negative."""
    g, axis = x.g, x.g.constant(axis)
    if x.shape is not None and axis.spec.value is not None:
        size = x.shape[axis.spec.value.item()]
        if size is not None:
            return g.constant(size)
    begin = g.op("Reshape", axis, [1])
    return g.op("StridedSlice", g.shape(x), begin, begin, g.like(axis, [1]), shrink_axis_mask=1)
