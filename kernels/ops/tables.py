"""Lookup tables. A handle is the table itself, which its instance keeps between runs."""

import threading
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from ...schemas.dtypes import INDICES, INT64, RESOURCE, STRINGS, TENSORS, DType, dtype_name
from ...schemas.errors import InvalidArgument, brief
from ...schemas.shapes import NDArray, Spec, merge
from ..autodiff import no_gradient
from ..batch_rules import ELEMENTWISE, reading
from ..context import KEPT_BYTES, current
from ..definition import Array, ArrayModule
from ..registry import op
from ..rules import common_dtype, require
from .text import ON_TEXT

_ON_HOST = ON_TEXT["host_only"]
_KEYS = INDICES | STRINGS
# A dict's slot, and a Python object each for the key and the value.
_BYTES_PER_ENTRY = 120


class _Share:
    """A part of the memory budget, which goes back when this does."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        current.run.keep(self, nbytes)


def _bytes_of(pairs: Iterable[tuple[Any, Any]]) -> int:
    return sum(_BYTES_PER_ENTRY + _length(key) + _length(value) for key, value in pairs)


def _length(item: Any) -> int:
    return len(item) if type(item) is bytes else 0


class Table:
    dtype = RESOURCE
    shape = ()

    def __init__(self, name: str, key_dtype: DType, value_dtype: DType, mutable: bool) -> None:
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.mutable = mutable
        self._entries: dict[Any, Any] | None = {} if mutable else None
        self._shares: list[_Share] = []
        self._uncounted = 0
        """The entries' bytes less the shares', which don't shrink when a value does."""
        self._lock = threading.Lock()

    def __copy__(self) -> "Table":
        twin = Table(self.name, self.key_dtype, self.value_dtype, self.mutable)
        with self._lock:
            shared = sum(share.nbytes for share in self._shares)
            twin._shares = [_Share(shared)] if self.mutable else self._shares
            twin._uncounted = self._uncounted
            # Only a mutable table's entries change in place.
            twin._entries = dict(self._entries or {}) if self.mutable else self._entries
        return twin

    def __len__(self) -> int:
        return len(self._entries or ())

    def require_dtypes(self, keys: DType, values: DType) -> None:
        if (keys, values) != (self.key_dtype, self.value_dtype):
            raise InvalidArgument(
                f"the table {brief(self.name)} maps {dtype_name(self.key_dtype)} to "
                f"{dtype_name(self.value_dtype)}, not {dtype_name(keys)} to {dtype_name(values)}"
            )

    def find(self, keys: NDArray, default: NDArray) -> NDArray:
        self.require_dtypes(keys.dtype, default.dtype)
        defaults = repeat(default.item()) if default.size == 1 else np.ravel(default).tolist()
        with self._lock:
            if self._entries is None:
                raise InvalidArgument(f"the table {brief(self.name)} has not been initialised")
            found = map(self._entries.get, np.ravel(keys).tolist(), defaults)
            return np.fromiter(found, self.value_dtype, keys.size).reshape(keys.shape)

    def fill(self, keys: NDArray, values: NDArray) -> None:
        """Replace the entries. Unless the table is mutable, a second filling must be the same."""
        pairs = self._pairs(keys, values)
        entries = dict(pairs)
        if not self.mutable and len(entries) < len(pairs):
            for key, value in pairs:
                if not _same(entries[key], value):
                    raise InvalidArgument(
                        f"the key {brief(key)} has two values, "
                        f"{brief(value)} and {brief(entries[key])}"
                    )
        with self._lock:
            if not self.mutable and (old := self._entries) is not None:
                require(
                    old.keys() == entries.keys() and all(_same(old[k], entries[k]) for k in old),
                    f"the table {brief(self.name)} was initialised already, with other entries",
                )
                return
            self._shares, self._uncounted = [_Share(_bytes_of(entries.items()))], 0
            self._entries = entries

    def insert(self, keys: NDArray, values: NDArray) -> None:
        require(self.mutable, f"the table {brief(self.name)} is not mutable")
        new = dict(self._pairs(keys, values))
        with self._lock:
            old = self._entries
            assert old is not None
            replaced = _bytes_of((key, old[key]) for key in new if key in old)
            uncounted = self._uncounted + _bytes_of(new.items()) - replaced
            if uncounted >= KEPT_BYTES:
                self._shares.append(_Share(uncounted))
                uncounted = 0
            self._uncounted = uncounted
            old.update(new)

    def _pairs(self, keys: NDArray, values: NDArray) -> list[tuple[Any, Any]]:
        self.require_dtypes(keys.dtype, values.dtype)
        current.run.check_memory(keys.size * _BYTES_PER_ENTRY)
        return list(zip(np.ravel(keys).tolist(), np.ravel(values).tolist()))


def _same(a: Any, b: Any) -> bool:
    """Equal, or both NaN."""
    return bool(a == b or (a != a and b != b))


def _handle_shape(*, key_dtype: DType, value_dtype: DType, **_: Any) -> Spec:
    common_dtype(_KEYS, Spec(key_dtype), what="keys")
    common_dtype(TENSORS, Spec(value_dtype), what="values")
    return Spec(RESOURCE, ())


def _table_op(name: str, mutable: bool) -> None:
    @op(f"{name}V2", name, infer=_handle_shape, host_only=_ON_HOST, batch=reading, stateful=True)
    def kernel(
        xp: ArrayModule,
        *,
        key_dtype: DType,
        value_dtype: DType,
        shared_name: str = "",
        use_node_name_sharing: bool = False,
    ) -> Table:
        fresh = Table(shared_name, key_dtype, value_dtype, mutable)
        table: Table = current.run.resources.setdefault(f"table:{shared_name}", fresh)
        table.require_dtypes(key_dtype, value_dtype)
        return table


_table_op("HashTable", mutable=False)
_table_op("MutableHashTable", mutable=True)


def _require_handle(handle: Spec) -> None:
    common_dtype(frozenset({RESOURCE}), handle, what="a table's handle")


def _table(handle: Any) -> Table:
    if not isinstance(handle, Table):
        raise InvalidArgument("expected a table's handle, got that of another resource")
    return handle


def _find_shape(handle: Spec, keys: Spec, default: Spec) -> Spec:
    _require_handle(handle)
    common_dtype(_KEYS, keys, what="keys")
    if default.size not in (1, None):
        merge(keys.shape, default.shape, "the shapes of the keys and their defaults")
    return Spec(common_dtype(TENSORS, default, what="values"), keys.shape)


@op(
    "LookupTableFindV2",
    "LookupTableFind",
    infer=_find_shape,
    batch=ELEMENTWISE,
    gradient=no_gradient,
    stateful=True,
    **ON_TEXT,
)
def find(xp: ArrayModule, handle: Any, keys: Array, default_value: Array) -> Array:
    return _table(handle).find(keys, default_value)


def _size_shape(handle: Spec) -> Spec:
    _require_handle(handle)
    return Spec(INT64, ())


@op(
    "LookupTableSizeV2",
    "LookupTableSize",
    infer=_size_shape,
    host_only=_ON_HOST,
    batch=reading,
    stateful=True,
)
def size(xp: ArrayModule, handle: Any) -> Array:
    return np.array(len(_table(handle)), INT64)


def _entries_shape(handle: Spec, keys: Spec, values: Spec) -> tuple[()]:
    _require_handle(handle)
    common_dtype(_KEYS, keys, what="keys")
    common_dtype(TENSORS, values, what="values")
    merge(keys.shape, values.shape, "the shapes of the keys and values")
    return ()


_WRITES: Any = {"infer": _entries_shape, "stateful": True, "writes": True, **ON_TEXT}


@op("LookupTableImportV2", "LookupTableImport", "InitializeTableV2", "InitializeTable", **_WRITES)
def fill(xp: ArrayModule, handle: Any, keys: Array, values: Array) -> Any:
    _table(handle).fill(keys, values)
    return ()


@op("LookupTableInsertV2", "LookupTableInsert", **_WRITES)
def insert(xp: ArrayModule, handle: Any, keys: Array, values: Array) -> Any:
    _table(handle).insert(keys, values)
    return ()
