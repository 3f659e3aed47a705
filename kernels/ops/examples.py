"""Parsing batches of serialised tf.train.Example records."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from ...schemas.dtypes import FLOAT32, INDICES, INT64, STRING, STRINGS, DType, dtype_name
from ...schemas.errors import InvalidArgument, brief
from ...schemas.shapes import Dims, NDArray, Shape, Spec, compatible, merge_dim, show_shape
from ..context import check_memory, checkpoint, current
from ..definition import Array, ArrayModule
from ..registry import op
from ..rules import common_dtype, require, with_rank
from .text import ON_TEXT, require_one_string, row_splits, sparse_layout, sparse_specs, vector

DTypes: TypeAlias = tuple[DType, ...]
Column: TypeAlias = list[Sequence[Any] | None]
"""One feature's values in each example; None where it is missing."""

_KINDS = {"bytes_list": STRING, "float_list": FLOAT32, "int64_list": INT64}
_FEATURE_DTYPES = frozenset(_KINDS.values())
# A record takes up to about this many times its size once it is parsed.
_GROWTH = 32


@cache
def _example_class() -> Any:
    """tf.train.Example, in a private pool so that TensorFlow's own can share the process."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    many: Any = {"label": field.LABEL_REPEATED}
    messages: dict[str, dict[str, Any]] = {
        "bytes_list": {"value": {"type": field.TYPE_BYTES, **many}},
        "float_list": {"value": {"type": field.TYPE_FLOAT, **many}},
        "int64_list": {"value": {"type": field.TYPE_INT64, **many}},
        "Feature": {kind: {"type_name": f".{kind}", "oneof_index": 0} for kind in _KINDS},
        # A map, spelt out so that its keys needn't be UTF-8.
        "Entry": {"key": {"type": field.TYPE_BYTES}, "value": {"type_name": ".Feature"}},
        "Features": {"feature": {"type_name": ".Entry", **many}},
        "Example": {"features": {"type_name": ".Features"}},
    }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        if name == "Feature":
            message.oneof_decl.add(name="kind")
        for number, (field_name, traits) in enumerate(fields.items(), 1):
            message.field.add(name=field_name, number=number, **traits)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _read_columns(records: list[bytes], keys: list[bytes], dtypes: DTypes) -> list[Column]:
    from google.protobuf.message import DecodeError

    places = {key: place for place, key in enumerate(keys)}
    require(len(places) == len(keys), "a feature's key may be asked for only once")
    current.run.check_memory(_GROWTH * sum(map(len, records)) + 8 * len(keys) * len(records))
    columns: list[Column] = [[None] * len(records) for _ in keys]
    parse = _example_class().FromString
    for row, record in enumerate(records):
        checkpoint()
        try:
            entries = parse(record).features.feature
        except DecodeError:
            raise InvalidArgument(
                f"example {row} is not a serialised tf.train.Example: {brief(record)}"
            ) from None
        # Of entries with one key, the last counts.
        for key, feature in {entry.key: entry.value for entry in entries}.items():
            if key not in places or not (kind := feature.WhichOneof("kind")):
                continue
            place = places[key]
            if _KINDS[kind] != dtypes[place]:
                raise InvalidArgument(
                    f"{_feature(key, row)} must be {dtype_name(dtypes[place])}, got a {kind}"
                )
            columns[place][row] = getattr(feature, kind).value[:]
    return columns


def _feature(key: bytes, row: int) -> str:
    return f"the feature {brief(key.decode(errors='replace'))} of example {row}"


def _flattened(column: Column, dtype: DType) -> tuple[NDArray, list[int]]:
    """All of a column's values, and how many each example has."""
    lengths = [len(values or ()) for values in column]
    return np.fromiter(chain.from_iterable(filter(None, column)), dtype, sum(lengths)), lengths


def _fixed_length(column: Column, key: bytes, shape: Any, default: NDArray) -> NDArray:
    size = math.prod(shape)
    for row, values in enumerate(column):
        if values is None and not default.size:
            raise InvalidArgument(f"{_feature(key, row)} is required, but is missing")
        if values is not None and len(values) != size:
            raise InvalidArgument(
                f"{_feature(key, row)} must have {size} values for shape {show_shape(shape)}, "
                f"got {len(values)}"
            )
    fallback = default.ravel().tolist()
    filled: Column = [fallback if values is None else values for values in column]
    return _flattened(filled, default.dtype)[0].reshape(len(column), *shape)


def _padded(column: Column, key: bytes, item_shape: Any, padding: NDArray) -> NDArray:
    values, lengths = _flattened(column, padding.dtype)
    item_size, longest = math.prod(item_shape), max(lengths, default=0)
    for row, length in enumerate(lengths):
        if length and (not item_size or length % item_size):
            raise InvalidArgument(
                f"{_feature(key, row)} must have a multiple of {item_size} values, got {length}"
            )
    check_memory((len(column), longest), padding.dtype)
    result = np.empty((len(column), longest), padding.dtype)
    result[...] = padding.reshape(())
    result[tuple(sparse_layout(lengths)[0].T)] = values
    return result.reshape(len(column), longest // max(item_size, 1), *item_shape)


def _dense_spec(batch: Shape, shape: Shape, default: Spec) -> Spec:
    if shape is None or None in shape[1:]:
        raise InvalidArgument(
            f"only the first size of a dense shape may be unknown, got {show_shape(shape)}"
        )
    if None in shape:
        require(default.size in (1, None), f"the padding must be one value, got {default}")
    elif default.size:
        require(
            compatible(default.shape, shape),
            f"a default must be empty or have shape {show_shape(shape)}, got {default}",
        )
    dtype = common_dtype(_FEATURE_DTYPES, default, what="dense_defaults")
    return Spec(dtype, None if batch is None else batch + shape)


def _output_specs(
    batch: Shape, defaults: Sequence[Spec], sparse_types: DTypes, dense_shapes: Sequence[Shape]
) -> list[Spec]:
    require(
        len(defaults) == len(dense_shapes),
        f"expected a default for each of {len(dense_shapes)} dense_shapes, got {len(defaults)}",
    )
    rank = None if batch is None else len(batch) + 1
    sparse = [sparse_specs(_feature_dtype(dtype), rank) for dtype in sparse_types]
    dense = [_dense_spec(batch, shape, default) for shape, default in zip(dense_shapes, defaults)]
    return [*chain.from_iterable(zip(*sparse)), *dense]


def _feature_dtype(dtype: DType) -> DType:
    return common_dtype(_FEATURE_DTYPES, Spec(dtype), what="features")


def _parse_v2_shape(
    serialized: Spec,
    names: Spec,
    sparse_keys: Spec,
    dense_keys: Spec,
    ragged_keys: Spec,
    *defaults: Spec,
    sparse_types: DTypes,
    ragged_value_types: DTypes,
    ragged_split_types: DTypes,
    dense_shapes: tuple[Shape, ...],
) -> list[Spec]:
    common_dtype(STRINGS, serialized, names, sparse_keys, dense_keys, ragged_keys)
    require(
        serialized.rank in (0, 1, None), f"serialized must be a scalar or vector, got {serialized}"
    )
    for kind, keys, described in [
        ("sparse", sparse_keys, sparse_types),
        ("dense", dense_keys, dense_shapes),
        ("ragged", ragged_keys, ragged_value_types),
        ("ragged", ragged_keys, ragged_split_types),
    ]:
        merge_dim(keys.size, len(described), f"the numbers of {kind} keys and features")
    bounds: Dims = (None if serialized.size is None else serialized.size + 1,)
    return [
        *_output_specs(serialized.shape, defaults, sparse_types, dense_shapes),
        *[Spec(_feature_dtype(dtype), (None,)) for dtype in ragged_value_types],
        *[Spec(common_dtype(INDICES, Spec(d), what="splits"), bounds) for d in ragged_split_types],
    ]


@op("ParseExampleV2", infer=_parse_v2_shape, **ON_TEXT)
def parse_example_v2(
    xp: ArrayModule,
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    *dense_defaults: Array,
    sparse_types: DTypes = (),
    ragged_value_types: DTypes = (),
    ragged_split_types: DTypes = (),
    dense_shapes: tuple[Shape, ...] = (),
) -> list[Array]:
    keys = [*sparse_keys.flat, *dense_keys.flat, *ragged_keys.flat]
    dtypes = (*sparse_types, *(default.dtype for default in dense_defaults), *ragged_value_types)
    columns = iter(_read_columns(serialized.ravel().tolist(), keys, dtypes))
    # One example alone has no batch axis.
    first_axis = 1 - serialized.ndim
    sparse, dense, ragged = [], [], []
    for dtype in sparse_types:
        values, lengths = _flattened(next(columns), dtype)
        indices, sizes = sparse_layout(lengths)
        sparse.append((indices[:, first_axis:], values, sizes[first_axis:]))
    for key, shape, default in zip(dense_keys.flat, dense_shapes, dense_defaults):
        assert shape is not None
        if None in shape:
            batch = _padded(next(columns), key, shape[1:], default)
        else:
            batch = _fixed_length(next(columns), key, shape, default)
        dense.append(batch.reshape(batch.shape[first_axis:]))
    for dtype, split_dtype in zip(ragged_value_types, ragged_split_types):
        values, lengths = _flattened(next(columns), dtype)
        ragged.append((values, row_splits(lengths).astype(split_dtype)))
    return [*chain.from_iterable(zip(*sparse)), *dense, *chain.from_iterable(zip(*ragged))]


def _parse_shape(
    serialized: Spec,
    names: Spec,
    *rest: Spec,
    sparse_types: DTypes,
    dense_shapes: tuple[Shape, ...],
) -> list[Spec]:
    common_dtype(STRINGS, serialized, names)
    key_count = len(sparse_types) + len(dense_shapes)
    require(len(rest) >= key_count, f"expected {key_count} keys, got {len(rest)}")
    for key in rest[:key_count]:
        require_one_string(key, "a key")
    batch = with_rank(serialized, 1, "serialized")
    return _output_specs(batch, rest[key_count:], sparse_types, dense_shapes)


@op("ParseExample", infer=_parse_shape, **ON_TEXT)
def parse_example(
    xp: ArrayModule,
    serialized: Array,
    names: Array,
    *keys_and_defaults: Array,
    sparse_types: DTypes = (),
    dense_shapes: tuple[Shape, ...] = (),
) -> list[Array]:
    key_count = len(sparse_types) + len(dense_shapes)
    keys = vector([key.item() for key in keys_and_defaults[:key_count]])
    sparse_dense_ragged = np.split(keys, [len(sparse_types), key_count])
    return parse_example_v2(
        xp,
        serialized,
        names,
        *sparse_dense_ragged,
        *keys_and_defaults[key_count:],
        sparse_types=sparse_types,
        dense_shapes=dense_shapes,
    )
