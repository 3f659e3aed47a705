"""What codecs share: JSON in and tensors out, in steps that never hold the GIL for long."""

import base64
from typing import Any

from ..executor.kept import KeptTensor
from ..kernels.context import checkpoint
from ..schemas import json_text
from ..schemas.dtypes import dtype_name
from ..schemas.errors import InvalidArgument
from ..schemas.limits import Limits
from ..schemas.result import Result
from ..schemas.shapes import NDArray
from ..schemas.tensor_codec import Encoding, Tail, encode_tensor, to_bytes
from .call import Body

_ELEMENTS_AT_ONCE = 1 << 15
# A multiple of 3, so that the pieces of base64 need no padding.
_BYTES_AT_ONCE = 3 << 18
_JSON_BYTES_EACH = 12


def parse(body: Body, limits: Limits) -> Any:
    """The body's JSON. A long array of values comes as a LongList, which `to_array` reads."""
    text = body.text
    if not text:
        raise InvalidArgument("expected a JSON body, got none")
    return json_text.loads(text, limits, checkpoint)


def wire_tensor(array: NDArray, encoding: Encoding, tail: Tail) -> dict[str, Any]:
    """`encode_tensor`, for `json_reply` or `binary_reply`."""
    if isinstance(array, KeptTensor):
        return dict(array)
    if array.size <= _ELEMENTS_AT_ONCE or encoding == "binary":
        return encode_tensor(array, encoding, tail)
    head = {"dtype": dtype_name(array.dtype), "shape": array.shape}
    if encoding == "json":
        flat = array.reshape(-1)
        data = json_text.written_list(flat, _json_data, _ELEMENTS_AT_ONCE)
        return {**head, "data": data}
    raw = memoryview(to_bytes(array))
    starts = range(0, len(raw), _BYTES_AT_ONCE)
    pieces = [base64.b64encode(raw[start : start + _BYTES_AT_ONCE]) for start in starts]
    return {**head, "b64": json_text.Written([b'"', *pieces, b'"'])}


def _json_data(flat: NDArray) -> Any:
    return encode_tensor(flat, "json")["data"]


def check_reply_size(result: Result, encoding: Encoding, limits: Limits) -> None:
    """Text is larger than its tensor, and a tensor of strings may hold one string many times."""
    size = 0
    for array in (*map(result.__getitem__, result), *result.gradients.values()):
        if isinstance(array, KeptTensor):
            continue
        if array.dtype.hasobject:
            size += sum(len(item) + 4 for item in array.flat)
        elif encoding != "binary":
            size += array.size * _JSON_BYTES_EACH if encoding == "json" else array.nbytes * 4 // 3
    limits.check("max_memory_bytes", size, "the reply would take about {} bytes")
