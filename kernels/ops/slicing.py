"""Slices. They are views, and a strided one means what the same index does in Python."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from ...schemas.dtypes import PLAIN, TENSORS
from ...schemas.errors import InvalidArgument
from ...schemas.shapes import MAX_RANK, Dim, Shape, Spec, broadcast, compatible, merge, show_shape
from ..attributes import Ints
from ..autodiff import sum_to_shape
from ..builder import Applied, Builder, Sym
from ..definition import Array, ArrayModule, Host
from ..registry import op
from ..rules import as_ints, common_dtype, known_ints, known_shape, require, with_rank

Index: TypeAlias = tuple[Any, ...]

# Enough for a loop over a long sequence to find each of its steps on the next run.
_CACHED = 4096


def _bounds(**vectors: Spec) -> tuple[Dim, list[Ints | None]]:
    """The common length of a slice's vectors, and the values of those that are known."""
    length: Dim = None
    for name, vector in vectors.items():
        (size,) = with_rank(vector, 1, name)
        if size is not None and (size > 2 * MAX_RANK or length not in (None, size)):
            raise InvalidArgument(
                f"{', '.join(vectors)} must have one length, of at most {2 * MAX_RANK}; got "
                + ", ".join(map(str, vectors.values()))
            )
        length = length if size is None else size
    return length, [known_ints(vector, name) for name, vector in vectors.items()]


def _slice_size(axis: int, whole: Dim, start: Dim, size: Dim) -> Dim:
    if start is not None and (start < 0 or (whole is not None and start > whole)):
        raise InvalidArgument(f"begin[{axis}] must be in [0, {whole}], got {start}")
    room = None if whole is None else whole - (start or 0)
    if size is not None and (size < -1 or (room is not None and size > room)):
        raise InvalidArgument(f"size[{axis}] must be in [-1, {room}], got {size}")
    if size == -1:
        return None if start is None else room
    return size


def _slice_shape(x: Spec, begin: Spec, size: Spec) -> Spec:
    dtype = common_dtype(TENSORS, x)
    length, (starts, sizes) = _bounds(begin=begin, size=size)
    shape = x.shape if length is None else with_rank(x, length, "to match begin, the input")
    if shape is None:
        return Spec(dtype)
    unknown = (None,) * len(shape)
    axes = range(len(shape))
    return Spec(dtype, tuple(map(_slice_size, axes, shape, starts or unknown, sizes or unknown)))


def _slice_gradient(op: Applied, grad: Sym) -> Sym:
    g, (x, before, _) = op.g, op.inputs
    after = g.shape(x, before.dtype) - g.shape(op.outputs[0], before.dtype) - before
    return g.op("Pad", grad, g.op("Pack", before, after, axis=1))


def _skip_slice(g: Builder, x: Sym, begin: Sym, size: Sym) -> Sym | None:
    known = x.spec.static and begin.spec.value is not None
    return x if known and _slice_shape(x.spec, begin.spec, size.spec).shape == x.shape else None


@lru_cache(maxsize=_CACHED)
def _box(begin: Ints, size: Ints) -> Index:
    return (*[slice(start, None if n < 0 else start + n) for start, n in zip(begin, size)], ...)


@op("Slice", infer=_slice_shape, expand=_skip_slice, gradient=_slice_gradient, view=True)
def slice_(xp: ArrayModule, x: Array, begin: Host, size: Host) -> Array:
    return x[_box(tuple(begin.tolist()), tuple(size.tolist()))]


@lru_cache(maxsize=_CACHED)
def _index(
    begin: Ints,
    end: Ints,
    strides: Ints,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Index:
    """The Python index. It has exactly one ellipsis, so that the result is never a scalar."""
    require(not ellipsis_mask & (ellipsis_mask - 1), "a slice may have only one ellipsis")
    entries: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides)):
        bit = 1 << i
        if ellipsis_mask & bit:
            entries.append(...)
        elif new_axis_mask & bit:
            entries.append(None)
        elif step == 0:
            raise InvalidArgument(f"strides[{i}] must not be 0")
        elif shrink_axis_mask & bit:
            require(step > 0, "an axis that is shrunk to one index must have a positive stride")
            entries.append(start)
        else:
            entries.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
    return tuple(entries) if ... in entries else (*entries, ...)


def _sliced(shape: Shape, begin: Spec, end: Spec, strides: Spec, masks: dict[str, int]) -> Shape:
    length, (starts, stops, steps) = _bounds(begin=begin, end=end, strides=strides)
    if length is None:
        return None
    ones = (1,) * length
    index = _index(starts or ones, stops or ones, steps or ones, **masks)
    if shape is None:
        return None
    unnamed = len(shape) - (len(index) - index.count(None) - 1)
    if unnamed < 0:
        raise InvalidArgument(f"the slice has too many indices for shape {show_shape(shape)}")

    def count(entry: slice, size: Dim) -> Dim:
        guessed = (not starts and entry.start) or (not stops and entry.stop) or not steps
        return None if size is None or guessed else len(range(size)[entry])

    def sizes() -> Iterator[Dim]:
        axes = iter(shape)
        for entry in index:
            if entry is None:
                yield 1
            elif entry is ...:
                yield from (next(axes) for _ in range(unnamed))
            elif isinstance(entry, slice):
                yield count(entry, next(axes))
            elif (size := next(axes)) is not None and starts and not -size <= entry < size:
                raise InvalidArgument(f"index {entry} is out of range for an axis of size {size}")

    return tuple(sizes())


def _strided_slice_shape(x: Spec, begin: Spec, end: Spec, strides: Spec, **masks: int) -> Spec:
    return Spec(common_dtype(TENSORS, x), _sliced(x.shape, begin, end, strides, masks))


def _strided_slice_gradient(op: Applied, grad: Sym) -> Sym:
    x, *bounds = op.inputs
    return op.g.op("StridedSliceGrad", op.g.shape(x), *bounds, grad, **op.attrs)


@op("StridedSlice", infer=_strided_slice_shape, gradient=_strided_slice_gradient, view=True)
def strided_slice(
    xp: ArrayModule,
    x: Array,
    begin: Host,
    end: Host,
    strides: Host,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    starts, stops, steps = tuple(begin.tolist()), tuple(end.tolist()), tuple(strides.tolist())
    return x[
        _index(
            starts,
            stops,
            steps,
            begin_mask,
            end_mask,
            ellipsis_mask,
            new_axis_mask,
            shrink_axis_mask,
        )
    ]


def _update_shape(
    x: Spec, begin: Spec, end: Spec, strides: Spec, value: Spec, **masks: int
) -> Spec:
    target = _sliced(x.shape, begin, end, strides, masks)
    require(
        compatible(broadcast(value.shape, target), target),
        f"cannot assign shape {show_shape(value.shape)} to a slice of shape {show_shape(target)}",
    )
    return Spec(common_dtype(TENSORS, x, value), x.shape)


def _update_gradient(op: Applied, grad: Sym) -> list[Sym | None]:
    g, (_, *bounds, value) = op.g, op.inputs
    kept = g.op("TensorStridedSliceUpdate", grad, *bounds, g.like(grad, 0), **op.attrs)
    assigned = g.op("StridedSlice", grad, *bounds, **op.attrs)
    return [kept, None, None, None, sum_to_shape(assigned, value)]


@op("TensorStridedSliceUpdate", infer=_update_shape, gradient=_update_gradient)
def update_slice(
    xp: ArrayModule,
    x: Array,
    begin: Host,
    end: Host,
    strides: Host,
    value: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    updated = xp.array(x, order="C")
    updated[_index(as_ints(begin), as_ints(end), as_ints(strides), *masks)] = value
    return updated


def _unslice_shape(
    shape: Spec, begin: Spec, end: Spec, strides: Spec, dy: Spec, **masks: int
) -> Spec:
    whole = known_shape(shape)
    merge(_sliced(whole, begin, end, strides, masks), dy.shape, "the shapes of the slice and of dy")
    return Spec(common_dtype(PLAIN, dy), whole)


def _unslice_gradient(op: Applied, grad: Sym) -> list[Sym | None]:
    return [*[None] * 4, op.g.op("StridedSlice", grad, *op.inputs[1:4], **op.attrs)]


@op("StridedSliceGrad", infer=_unslice_shape, gradient=_unslice_gradient)
def unslice(
    xp: ArrayModule,
    shape: Host,
    begin: Host,
    end: Host,
    strides: Host,
    dy: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    whole = xp.zeros(as_ints(shape), dy.dtype)
    whole[_index(as_ints(begin), as_ints(end), as_ints(strides), *masks)] = dy
    return whole
