"""JSON bytes to Python objects and back."""

import codecs
import json
from typing import Any

import numpy as np
import orjson

from .errors import InvalidArgument
from .limits import Limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")], _DEPTH_STEP[list(b"]}")] = 1, -1
_DEPTH_CHUNK = 1 << 20


def as_utf8(data: bytes) -> bytes:
    """Text as editors save it (with a byte-order mark, or in UTF-16 or UTF-32) as plain UTF-8."""
    encoding = json.detect_encoding(data[:4])
    if encoding in ("utf-8", "utf-8-sig"):
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding).encode()
    except UnicodeError as error:
        raise InvalidArgument(f"the text looks like {encoding} but is not: {error}") from None


def loads(data: bytes, limits: Limits) -> Any:
    """Parse JSON, in which bare `NaN` and `Infinity` are allowed."""
    data = as_utf8(data)
    _check_depth(data, limits)
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if b"NaN" not in data and b"Infinity" not in data:
            raise InvalidArgument(f"invalid JSON: {error}") from None
    try:
        parsed = json.loads(data.decode())
        # Unlike orjson, json lets lone surrogates through, and they cannot be written back.
        if b"\\ud" in data or b"\\uD" in data:
            json.dumps(parsed, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"invalid JSON: {error}") from None
    return parsed


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _check_depth(data: bytes, limits: Limits) -> None:
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(None, _NOT_STRUCTURE)
    if len(structure) <= limits.max_json_depth:
        return
    depth = quotes = 0
    for start in range(0, len(structure), _DEPTH_CHUNK):
        marks = np.frombuffer(structure[start : start + _DEPTH_CHUNK], np.uint8)
        quotes_seen = quotes + np.cumsum(marks == ord('"'))
        depths = depth + np.cumsum(_DEPTH_STEP[marks] * (quotes_seen % 2 == 0))
        limits.check("max_json_depth", int(depths.max()), "the JSON is nested {} levels deep")
        depth, quotes = int(depths[-1]), int(quotes_seen[-1])
