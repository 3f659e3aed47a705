"""Tensors as both protocols write them in JSON: nested, with bare NaN and Infinity."""

import base64
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from orjson import Fragment

from ...schemas import json_text
from ...schemas.dtypes import FLOAT32
from ...schemas.errors import Error
from ...schemas.limits import Limits
from ...schemas.shapes import NDArray
from ...schemas.tensor_codec import encode_tensor

_ELEMENTS_AT_ONCE = 1 << 14
_TOKENS = {name: Fragment(name) for name in ("NaN", "Infinity", "-Infinity")}


def of_input(name: str, error: Error) -> Error:
    return type(error)(f"input '{name}': {error}")


def plain(array: NDArray, as_base64: bool = False) -> Any:
    """An array or nested lists that `json_reply` can write."""
    if as_base64 and array.dtype.hasobject:
        flat = [{"b64": base64.b64encode(item).decode()} for item in array.flat]
    else:
        flat = encode_tensor(array, "json")["data"]
    if not array.dtype.hasobject and isinstance(flat, list):
        items = np.array(flat, object)
        tokens = [_TOKENS.get(item, item) for item in items.flat]
        return np.array(tokens, object).reshape(array.shape + items.shape[1:]).tolist()
    if isinstance(flat, list):
        return np.array(flat, object).reshape(array.shape).tolist()
    # A complex number is a pair, and so adds an axis.
    return flat.reshape(array.shape + flat.shape[1:])[()]


def cells(array: NDArray) -> int:
    """How many values it is written as. An empty list counts as one."""
    shape = array.shape
    return array.size or math.prod(shape[: shape.index(0)])


def nested(array: NDArray, as_base64: bool = False) -> Any:
    """Like `plain`, in steps that never hold the GIL for long."""
    if cells(array) <= _ELEMENTS_AT_ONCE:
        return _as_it_is(array) or plain(array, as_base64)
    return rows(
        len(array),
        cells(array),
        lambda span: plain(array[span], as_base64),
        lambda row: nested(array[row], as_base64),
    )


def _as_it_is(array: NDArray) -> Fragment | None:
    """For the usual floats, writing them is quicker than looking for those that need care."""
    if array.dtype != FLOAT32 or not (array.ndim and array.flags.c_contiguous):
        return None
    text = json_text.dumps(array)
    # orjson has null for NaN and infinities. `encode_tensor` widens one float near 1e-26.
    return None if b"null" in text or b"e-26" in text else Fragment(text)


def rows(count: int, size: int, some: Callable[[slice], Any], one: Callable[[int], Any]) -> Any:
    """A list of `size` values in all. `some` gives a few of its rows, and `one` a large row."""
    if size <= _ELEMENTS_AT_ONCE:
        return some(slice(count))
    if step := _ELEMENTS_AT_ONCE * count // size:
        return json_text.written_list(range(count), lambda r: some(slice(r.start, r.stop)), step)
    parts = [part for row in range(count) for part in (b",", *json_text.dump_parts(one(row)))]
    return json_text.Written([b"[", *parts[1:], b"]"])


def check_empty_rows(array: NDArray, limits: Limits) -> None:
    """A tensor of shape [2**40, 0] takes no memory until it is written as nested lists."""
    if not array.size:
        limits.check("max_memory_bytes", 12 * cells(array), "the reply would take about {} bytes")
