"""Hashing strings into buckets, and crossing features. The hashes are TensorFlow's, bit for bit."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...schemas.dtypes import FLOAT64, INT64, STRING, UINT64, DType
from ...schemas.shapes import Dim, NDArray, Spec, merge_dim
from ..attributes import Ints
from ..context import check_memory, checkpoint
from ..definition import Array, ArrayModule
from ..registry import op
from ..rules import common_dtype, require, with_rank
from .text import (
    ON_TEXT,
    from_strings,
    join_rows,
    map_items,
    row_splits,
    sparse_layout,
    sparse_specs,
)

_MASK = 2**64 - 1
_CROSSED = frozenset({INT64, STRING})


def _fingerprints(x: NDArray) -> NDArray:
    from farmhash import Fingerprint64

    return map_items(Fingerprint64, x, UINT64)


def _bucket_shape(x: Spec, *, num_buckets: int, key: Ints = (0, 0)) -> Any:
    require(num_buckets > 0, f"num_buckets must be positive, got {num_buckets}")
    require(len(key) == 2, f"key must hold 2 integers, got {len(key)}")
    return from_strings(INT64)(x)


@op("StringToHashBucketFast", infer=_bucket_shape, **ON_TEXT)
def hash_bucket(xp: ArrayModule, x: Array, *, num_buckets: int) -> Array:
    return (_fingerprints(x) % num_buckets).astype(INT64)


def _sip_rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = (a + b) & _MASK, (c + d) & _MASK
        b, d = (b << 13 | b >> 51) & _MASK ^ a, (d << 16 | d >> 48) & _MASK ^ c
        a, c = ((a << 32 | a >> 32) + d) & _MASK, (c + b) & _MASK
        b, d = (b << 17 | b >> 47) & _MASK ^ c, (d << 21 | d >> 43) & _MASK ^ a
        c = (c << 32 | c >> 32) & _MASK
    return a, b, c, d


def _sip_hash(key: Ints, text: bytes) -> int:
    """SipHash-2-4."""
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (word ^ key[i % 2] & _MASK for i, word in enumerate(start))
    padded = text + bytes(7 - len(text) % 8) + bytes([len(text) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        checkpoint()
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


@op("StringToHashBucketStrong", infer=_bucket_shape, **ON_TEXT)
def keyed_hash_bucket(xp: ArrayModule, x: Array, *, num_buckets: int, key: Ints) -> Array:
    return (map_items(partial(_sip_hash, key), x, UINT64) % num_buckets).astype(INT64)


def _features(inputs: Sequence[Any], count: int) -> tuple[list[Any], Sequence[Any]]:
    """SparseCross's inputs: (indices, values, shape) for each sparse feature, and the dense ones."""
    require(
        len(inputs) >= max(3 * count, 1),
        f"expected a feature or more, and three inputs for each of the {count} sparse_types; "
        f"got {len(inputs)} inputs",
    )
    return [inputs[i : 3 * count : count] for i in range(count)], inputs[3 * count :]


def _cross_shape(
    *inputs: Spec, sparse_types: tuple[DType, ...], hashed_output: bool, num_buckets: int, **_: Any
) -> list[Spec]:
    require(num_buckets >= 0, f"num_buckets must not be negative, got {num_buckets}")
    sparse, dense = _features(inputs, len(sparse_types))
    for indices, values, shape in sparse:
        common_dtype(frozenset({INT64}), indices, shape, what="indices and shapes")
        common_dtype(_CROSSED, values, what="features")
        count, rank = with_rank(indices, 2, "indices")
        merge_dim(count, with_rank(values, 1, "values")[0], "the numbers of indices and values")
        for size in (rank, *with_rank(shape, 1, "a shape")):
            require(size in (2, None), f"a sparse feature must have rank 2, got {size}")
    rows: Dim = None
    for feature in dense:
        common_dtype(_CROSSED, feature, what="features")
        rows = merge_dim(rows, with_rank(feature, 2, "a dense feature")[0], "the batch sizes")
    return sparse_specs(INT64 if hashed_output else STRING)


def _row_lengths(indices: NDArray, batch: int) -> NDArray:
    rows = indices[:, 0]
    require(
        not len(rows) or (rows[0] >= 0 and rows[-1] < batch and (rows[1:] >= rows[:-1]).all()),
        f"the rows of a sparse feature must be in order and in [0, {batch})",
    )
    return np.bincount(rows, minlength=batch)


def _mixed(x: NDArray) -> NDArray:
    return x ^ (x >> 47)


def _hash_of_pair(first: Any, second: NDArray) -> NDArray:
    """TensorFlow's FingerprintCat64."""
    factor = np.uint64(0xC6A4A7935BD1E995)
    return _mixed(_mixed((first ^ factor ^ _mixed(second * factor) * factor) * factor) * factor)


@op("SparseCross", infer=_cross_shape, host_only="it hashes text", **ON_TEXT)
def cross(
    xp: ArrayModule,
    *inputs: Array,
    sparse_types: tuple[DType, ...],
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> list[Array]:
    sparse, dense = _features(inputs, len(sparse_types))
    batches = {int(shape[0]) for _, _, shape in sparse} | {len(x) for x in dense}
    batch = min(batches)
    require(
        len(batches) == 1 and batch >= 0,
        f"the features must have one batch size, got {sorted(batches)[:2]}",
    )
    columns = [values for _, values, _ in sparse] + [x.ravel() for x in dense]
    check_memory((len(columns) + 1, batch), INT64)
    lengths = [_row_lengths(indices, batch) for indices, _, _ in sparse]
    lengths += [np.full(batch, x.shape[1]) for x in dense]
    # In floats, which cannot wrap round.
    total = np.nansum(np.prod(lengths, axis=0, dtype=FLOAT64))
    check_memory((len(columns) + 4, min(total, 2.0**62)), INT64)
    indices, shape = sparse_layout(np.prod(lengths, axis=0))

    # A cross's place in its row, in mixed radix, says which value it takes from each feature.
    rows, place = indices.T
    picks: list[NDArray] = []
    for counts in reversed(lengths):
        place, digit = np.divmod(place, counts[rows])
        picks.insert(0, row_splits(counts)[rows] + digit)

    if hashed_output:
        hashes: Any = np.uint64(hash_key & _MASK)
        for column, pick in zip(columns, picks):
            numbers = _fingerprints(column) if column.dtype == STRING else column.astype(UINT64)
            hashes = _hash_of_pair(hashes, numbers[pick])
        return [indices, (hashes % (num_buckets or 2**63 - 1)).astype(INT64), shape]
    texts = [x if x.dtype == STRING else map_items(b"%d".__mod__, x) for x in columns]
    words = np.stack([text[pick] for text, pick in zip(texts, picks)], axis=1)
    return [indices, join_rows(words, b"_X_"), shape]
