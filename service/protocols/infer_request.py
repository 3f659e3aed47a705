"""Reading a request of the Open Inference Protocol, in JSON or in Triton's binary form."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...executor.describe import Tensor
from ...schemas.dtypes import STRING, DType, dtype_name
from ...schemas.errors import Error, InvalidArgument, brief, suggestion
from ...schemas.graph_json import read_object
from ...schemas.limits import Limits
from ...schemas.requests import Query
from ...schemas.shapes import NDArray, show_shape
from ...schemas.tensor_codec import decode_tensor, from_bytes, with_shape
from ...schemas.tensor_values import from_nested
from ..call import Body
from ..encoding import parse
from ..repository.version import Version
from .descriptions import DATATYPES, DTYPES, outer_shape
from .values import of_input

_NO_PARAMETERS: dict[str, Any] = {}
_MOST_HEADS, _LONGEST_HEAD = 64, 2048


class Wanted(NamedTuple):
    binary: bool
    classes: int = 0


class Asked(NamedTuple):
    """All of a request but its inputs."""

    id: str | None = None
    outputs: Mapping[str, Wanted] | None = None
    default: Wanted = Wanted(binary=True)
    """For every output, if none is named."""
    query: Query = Query()
    timeout_ms: float | None = None


_PLAIN = Asked(default=Wanted(binary=False))


class _Head(NamedTuple):
    """The JSON of a binary request, as read. A caller repeats it while its shapes stay the same."""

    asked: Asked
    inputs: list[tuple[str, slice, DType, tuple[int, ...]]]
    size: int


def read_request(body: Body, version: Version, limits: Limits) -> tuple[dict[str, NDArray], Asked]:
    tail = body.tail
    remembers = tail is not None and len(body.data) - len(tail) <= _LONGEST_HEAD
    head: _Head | None = version.decoded.get(body.text) if remembers else None
    if head and tail is not None and head.size == len(tail):
        return {
            name: from_bytes(tail[at], dtype, shape) for name, at, dtype, shape in head.inputs
        }, head.asked
    interface = version.signature()[1]
    if body.json_length == 0:
        return _reshaped(_raw_input(body.data, version, interface.inputs), version), Asked()
    fields = read_object(parse(body, limits), "the request", None, "inputs")
    asked = _read_asked(fields, interface.outputs)
    inputs, spans = _read_inputs(fields, tail, interface.inputs)
    inputs = _reshaped(inputs, version)
    if remembers and tail and asked.id is None and len(spans) == len(inputs):
        if len(version.decoded) >= _MOST_HEADS:
            version.decoded.clear()
        layout = [(name, spans[name], x.dtype, x.shape) for name, x in inputs.items()]
        version.decoded[body.text] = _Head(asked, layout, len(tail))
    return inputs, asked


def _read_asked(fields: Mapping[str, Any], usual: Mapping[str, Tensor]) -> Asked:
    if len(fields) == 1:
        return _PLAIN
    parameters, outputs = _parameters(fields), {}
    default = Wanted(_typed(parameters, "binary_data_output", bool, False))
    for entry in _typed(fields, "outputs", list, ()):
        name, own = _name(entry, "output"), _parameters(entry)
        if (classes := _typed(own, "classification", int, 0)) < 0:
            raise InvalidArgument(f"expected 'classification' to be a count, got {classes}")
        outputs[name] = Wanted(_typed(own, "binary_data", bool, default.binary), classes)
    # The usual question has the plans that were made when the model was loaded.
    is_usual = not outputs or outputs.keys() == usual.keys()
    microseconds = _typed(parameters, "timeout", int, 0)
    return Asked(
        _typed(fields, "id", str, None),
        outputs or None,
        default,
        _PLAIN.query if is_usual else Query(outputs=tuple(outputs)),
        microseconds / 1e3 if microseconds > 0 else None,
    )


def _read_inputs(
    fields: Mapping[str, Any], tail: memoryview | None, declared: Mapping[str, Tensor]
) -> tuple[dict[str, NDArray], dict[str, slice]]:
    """Also returns where those of fixed size lie in the tail."""
    inputs, spans, offset = {}, {}, 0
    for entry in _typed(fields, "inputs", list, ()):
        name = _name(entry, "input")
        try:
            if name in inputs:
                raise InvalidArgument("it is given twice")
            dtype = _dtype(entry.get("datatype"), declared.get(name))
            size = _parameters(entry).get("binary_data_size")
            if (size is None) == (entry.get("data") is None):
                raise InvalidArgument("expected either 'data' or the parameter 'binary_data_size'")
            if size is None:
                inputs[name] = with_shape(from_nested(entry["data"], dtype), entry.get("shape"))
                continue
            span = {"shape": entry.get("shape"), "offset": offset, "nbytes": size}
            inputs[name] = decode_tensor(span, dtype, tail)
        except Error as error:
            raise of_input(name, error) from None
        if dtype != STRING:
            spans[name] = slice(offset, offset + int(size))
        offset += int(size)
    if tail is not None and offset != len(tail):
        raise InvalidArgument(f"the inputs take {offset} bytes, but {len(tail)} follow the JSON")
    # In the model's order, so that callers share plans and batches whichever order they use.
    if len(inputs) > 1:
        inputs = {name: inputs[name] for name in declared if name in inputs} | inputs
    return inputs, spans


def _raw_input(data: bytes, version: Version, inputs: Mapping[str, Tensor]) -> dict[str, NDArray]:
    """With no JSON at all, the body is the only input, whose shape follows from its size."""
    if len(inputs) == 1:
        ((name, (dtype, inner)),) = inputs.items()
        shape = outer_shape(inner, version.config.declared_inputs.get(name))
        if version.declared_batch_size and (dtype == STRING or shape.count(-1) > 1):
            shape[0] = 1
        if dtype == STRING and abs(math.prod(shape)) == 1:
            return {name: np.array([data], STRING).reshape([1] * len(shape))}
        if dtype is not None and dtype != STRING and shape.count(-1) <= 1:
            free = len(data) // (abs(math.prod(shape)) * dtype.itemsize or 1)
            try:
                return {name: from_bytes(data, dtype, tuple(free if n < 0 else n for n in shape))}
            except Error as error:
                raise of_input(name, error) from None
    raise InvalidArgument(
        "a body without JSON needs a model with one input, whose shape its size can tell"
    )


def _reshaped(inputs: dict[str, NDArray], version: Version) -> dict[str, NDArray]:
    for name, declared in version.config.declared_inputs.items():
        if name in inputs and declared.reshaped is not None:
            inputs[name] = reshape(inputs[name], declared.shape, declared.reshaped, name)
    return inputs


def reshape(array: NDArray, before: tuple[int, ...], after: tuple[int, ...], name: str) -> NDArray:
    """As a configuration asks. The sizes that are -1 keep their order."""
    if array.ndim == len(before):
        free = iter([size for size, stated in zip(array.shape, before) if stated == -1])
        shape = [next(free) if size == -1 else size for size in after]
        if math.prod(shape) == array.size and min(shape, default=0) >= 0:
            return array.reshape(shape)
    raise InvalidArgument(
        f"expected '{name}' to have shape {show_shape(before)}, to be reshaped to "
        f"{show_shape(after)}, got {show_shape(array.shape)}"
    )


def _typed(fields: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    value = fields.get(name)
    if value is None:
        return default
    if type(value) is not kind:
        word = {str: "text", int: "a whole number", bool: "true or false", list: "a list"}[kind]
        raise InvalidArgument(f"expected '{name}' to be {word}, got {brief(value)}")
    return value


def _parameters(fields: Mapping[str, Any]) -> dict[str, Any]:
    if (given := fields.get("parameters")) is None:
        return _NO_PARAMETERS
    parameters = read_object(given, "'parameters'")
    if "shared_memory_region" in parameters:
        raise InvalidArgument("shared memory is not supported; send the tensors in the body")
    return parameters


def _name(entry: Any, role: str) -> str:
    name = entry.get("name") if isinstance(entry, dict) else None
    if not isinstance(name, str):
        raise InvalidArgument(f"expected each {role} to have a 'name', got {brief(entry)}")
    return name


def _dtype(datatype: Any, declared: Tensor | None) -> DType:
    if not isinstance(datatype, str) or datatype not in DTYPES:
        hint = suggestion(str(datatype), DTYPES)
        raise InvalidArgument(f"expected a 'datatype' such as FP32, got {brief(datatype)}{hint}")
    dtype = DTYPES[datatype]
    if declared and declared.dtype is not None and declared.dtype != dtype:
        expected = DATATYPES.get(declared.dtype) or dtype_name(declared.dtype)
        raise InvalidArgument(f"expected {expected}, got {datatype}")
    return dtype
