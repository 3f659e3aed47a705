"""Ops that edit, join and split strings."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import chain, pairwise
from typing import Any, Literal

import numpy as np

from ...schemas.dtypes import INDICES, INT32, STRING, STRINGS
from ...schemas.shapes import Spec, merge
from ..attributes import Ints
from ..context import checkpoint
from ..definition import Array, ArrayModule, Host
from ..registry import op
from ..rules import as_ints, common_dtype, require, with_rank
from .reductions import reduced_shape
from .text import (
    ON_TEXT,
    check_text_memory,
    from_strings,
    join_rows,
    map_items,
    require_one_string,
    row_splits,
    sparse_layout,
    sparse_specs,
    total_length,
    vector,
)

_WHITESPACE = b" \t\n\v\f\r"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_TOKENS_BETWEEN_CHECKPOINTS = 1 << 16


def _change_of_case(
    name: str, of_ascii: Callable[[bytes], bytes], of_text: Callable[[str], str]
) -> None:
    @op(name, infer=from_strings(STRING), **ON_TEXT)
    def kernel(xp: ArrayModule, x: Array, *, encoding: Literal["", "utf-8"] = "") -> Array:
        if encoding:
            return map_items(lambda s: of_text(s.decode(errors="replace")).encode(), x)
        return map_items(of_ascii, x)


_change_of_case("StringLower", bytes.lower, str.lower)
_change_of_case("StringUpper", bytes.upper, str.upper)


@op("StringStrip", infer=from_strings(STRING), **ON_TEXT)
def strip(xp: ArrayModule, x: Array) -> Array:
    return map_items(bytes.strip, x)


@op("StringLength", infer=from_strings(INT32), **ON_TEXT)
def length(xp: ArrayModule, x: Array, *, unit: Literal["BYTE", "UTF8_CHAR"] = "BYTE") -> Array:
    if unit == "BYTE":
        return map_items(len, x, INT32)
    return map_items(lambda s: len(s.translate(None, _CONTINUATION_BYTES)), x, INT32)


def _join_shape(*parts: Spec, separator: bytes) -> Spec:
    common_dtype(STRINGS, *parts)
    # A scalar is joined to every element, and a part of unknown rank may be one.
    shapes = [part.shape for part in parts if part.shape != ()]
    return Spec(STRING, reduce(merge, shapes) if shapes else ())


@op("StringJoin", infer=_join_shape, **ON_TEXT)
def join(xp: ArrayModule, *parts: Array, separator: bytes = b"") -> Array:
    shape = max((part.shape for part in parts), key=len)
    check_text_memory(math.prod(shape) * len(parts), 0)
    rows = np.empty((math.prod(shape), len(parts)), STRING)
    for column, part in enumerate(parts):
        rows[:, column] = part.ravel()
    return join_rows(rows, separator).reshape(shape)


def _reduce_join_shape(x: Spec, axes: Spec, *, keep_dims: bool, separator: bytes) -> Spec:
    return Spec(common_dtype(STRINGS, x), reduced_shape(x, axes, keep_dims))


@op("ReduceJoin", infer=_reduce_join_shape, **ON_TEXT)
def reduce_join(
    xp: ArrayModule, x: Array, axes: Host, *, keep_dims: bool = False, separator: bytes = b""
) -> Array:
    # The first axis listed is joined first, so it varies fastest.
    joined = [axis % x.ndim for axis in reversed(as_ints(axes))]
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    count, width = (math.prod(x.shape[axis] for axis in group) for group in (kept, joined))
    rows = x.transpose(kept + joined).reshape(count, width)
    shape = reduced_shape(Spec.of(x), Spec.of(axes), keep_dims)
    return join_rows(rows, separator).reshape(shape)


def _split_shape(x: Spec, separator: Spec, **_: Any) -> list[Spec]:
    with_rank(x, 1, "the input")
    require_one_string(separator, "the separator")
    return sparse_specs(common_dtype(STRINGS, x))


def _tokens(x: Array, split: Callable[[bytes], list[bytes]], cuts: bytes) -> list[Array]:
    """Split each string into a row of a sparse matrix. Each byte of `cuts` may end a token, and
    every byte may if there are none."""
    nbytes = total_length(x)
    uncut = total_length(s.translate(None, cuts) for s in x) if cuts else 0
    check_text_memory(len(x) + nbytes - uncut, nbytes)
    rows = map_items(split, x).tolist()
    indices, shape = sparse_layout(list(map(len, rows)))
    return [indices, np.fromiter(chain.from_iterable(rows), STRING, len(indices)), shape]


@op("StringSplit", infer=_split_shape, **ON_TEXT)
def split_at_bytes(
    xp: ArrayModule, x: Array, delimiter: Array, *, skip_empty: bool = True
) -> list[Array]:
    cuts = delimiter.item()
    as_first_cut = bytes.maketrans(cuts, cuts[:1] * len(cuts))

    def split(s: bytes) -> list[bytes]:
        if not (cuts and s):
            return [s[i : i + 1] for i in range(len(s))]
        tokens = s.translate(as_first_cut).split(cuts[:1])
        return list(filter(None, tokens)) if skip_empty else tokens

    return _tokens(x, split, cuts)


@op("StringSplitV2", infer=_split_shape, **ON_TEXT)
def split_at_separator(xp: ArrayModule, x: Array, sep: Array, *, maxsplit: int = -1) -> list[Array]:
    separator = sep.item()

    def split(s: bytes) -> list[bytes]:
        if maxsplit == 0:
            return [s]
        tokens: list[bytes] = s.split(separator or None, maxsplit)
        # Unlike Python, TensorFlow keeps what follows the last split even if that is nothing.
        return [*tokens, b""] if not separator and len(tokens) == maxsplit else tokens

    return _tokens(x, split, separator[:1] or _WHITESPACE)


def _ngrams_shape(data: Spec, splits: Spec, *, ngram_widths: Ints, **_: Any) -> list[Spec]:
    with_rank(data, 1, "data")
    require(
        min(ngram_widths, default=1) > 0,
        f"ngram_widths must be positive, got {min(ngram_widths, default=1)}",
    )
    dtype = common_dtype(INDICES, splits, what="data_splits")
    return [
        Spec(common_dtype(STRINGS, data), (None,)),
        Spec(dtype, with_rank(splits, 1, "data_splits")),
    ]


@op("StringNGrams", infer=_ngrams_shape, **ON_TEXT)
def ngrams(
    xp: ArrayModule,
    data: Array,
    data_splits: Array,
    *,
    separator: bytes,
    ngram_widths: Ints,
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Array]:
    splits = data_splits.tolist()
    require(
        not splits or (splits[0] == 0 and splits[-1] == len(data) and splits == sorted(splits)),
        f"data_splits must rise from 0 to the number of tokens, {len(data)}",
    )
    if not (splits and len(data)):
        return [vector([]), np.zeros_like(data_splits)]
    grams: list[bytes] = []
    made_bytes = 0

    def add_grams(tokens: list[bytes], width: int) -> None:
        nonlocal made_bytes
        checkpoint()
        padding = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        count = len(tokens) + 2 * padding - width + 1
        if count <= 0:
            return
        # A token is in at most `width` of the n-grams.
        padded_bytes = total_length(tokens) + padding * len(left_pad + right_pad)
        made_bytes += min(width, count) * padded_bytes + count * width * len(separator)
        check_text_memory(len(grams) + count + 2 * padding, made_bytes)
        padded = [left_pad] * padding + tokens + [right_pad] * padding
        step = max(1, _TOKENS_BETWEEN_CHECKPOINTS // width)
        for first in range(0, count, step):
            checkpoint()
            starts = range(first, min(first + step, count))
            grams.extend([separator.join(padded[i : i + width]) for i in starts])

    lengths = []
    for start, end in pairwise(splits):
        tokens, before = data[start:end].tolist(), len(grams)
        for width in ngram_widths:
            add_grams(tokens, width)
        if preserve_short_sequences and tokens and len(grams) == before:
            require(pad_width >= 0, "pad_width must not be negative without ngram_widths")
            add_grams(tokens, len(tokens) + 2 * pad_width)
        lengths.append(len(grams) - before)
    return [vector(grams), row_splits(lengths).astype(data_splits.dtype)]
