"""The codec of the Open Inference Protocol, with Triton's binary and classification extensions."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...executor.describe import Tensor
from ...schemas.dtypes import REALS, STRING, DType, dtype_name
from ...schemas.errors import Error, InvalidArgument, brief, suggestion
from ...schemas.graph_json import read_object
from ...schemas.requests import Query, Request
from ...schemas.result import Result
from ...schemas.shapes import NDArray, show_shape
from ...schemas.tensor_codec import decode_tensor, from_bytes, to_bytes
from ..call import Body
from ..encoding import check_reply_size, parse
from ..pipeline import Runner
from ..reply import Reply, binary_reply, json_reply
from .descriptions import DATATYPES, DTYPES, outer_shape
from .values import nested, of_input

if TYPE_CHECKING:
    from ..core import Service

_NO_PARAMETERS: dict[str, Any] = {}
_DEFAULT_QUERY = Query()


class _Wanted(NamedTuple):
    binary: bool
    classes: int = 0


class InferCodec:
    _id: str | None = None
    _wanted: Mapping[str, _Wanted] | None = None
    _default = _Wanted(binary=True)

    def __init__(self, service: "Service", name: str, selector: int | str | None) -> None:
        self._service, self._name, self._selector = service, name, selector

    async def runner(self) -> Runner:
        return self._version

    def decode(self, body: Body) -> Request:
        self._version = version = self._service.models.find(self._name, self._selector)
        interface = version.signature()[1]
        if body.json_length == 0:
            return Request(self._reshaped(self._raw_input(body.data, interface.inputs)))
        fields = read_object(parse(body, self._service.limits), "the request", None, "inputs")
        self._id, parameters = _typed(fields, "id", str, None), _parameters(fields)
        self._default = _Wanted(_typed(parameters, "binary_data_output", bool, False))
        inputs = self._reshaped(_read_inputs(fields, body.tail, interface.inputs))
        query, self._wanted = _DEFAULT_QUERY, self._read_outputs(fields)
        # The usual question has the plans that were made when the model was loaded.
        if self._wanted and self._wanted.keys() != interface.outputs.keys():
            query = Query(outputs=tuple(self._wanted))
        microseconds = _typed(parameters, "timeout", int, 0)
        return Request(inputs, query, "auto", microseconds / 1e3 if microseconds > 0 else None)

    def _raw_input(self, data: bytes, inputs: Mapping[str, Tensor]) -> dict[str, NDArray]:
        """With no JSON at all, the body is the only input, whose shape follows from its size."""
        if len(inputs) == 1:
            ((name, (dtype, inner)),) = inputs.items()
            shape = outer_shape(inner, self._version.config.declared_inputs.get(name))
            if self._version.declared_batch_size and (dtype == STRING or shape.count(-1) > 1):
                shape[0] = 1
            if dtype == STRING and abs(math.prod(shape)) == 1:
                return {name: np.array([data], STRING).reshape([1] * len(shape))}
            if dtype is not None and dtype != STRING and shape.count(-1) <= 1:
                free = len(data) // (abs(math.prod(shape)) * dtype.itemsize or 1)
                try:
                    return {
                        name: from_bytes(data, dtype, tuple(free if n < 0 else n for n in shape))
                    }
                except Error as error:
                    raise of_input(name, error) from None
        raise InvalidArgument(
            "a body without JSON needs a model with one input, whose shape its size can tell"
        )

    def _reshaped(self, inputs: dict[str, NDArray]) -> dict[str, NDArray]:
        for name, declared in self._version.config.declared_inputs.items():
            if name in inputs and declared.reshaped is not None:
                inputs[name] = _reshape(inputs[name], declared.shape, declared.reshaped, name)
        return inputs

    def _read_outputs(self, fields: Mapping[str, Any]) -> dict[str, _Wanted] | None:
        wanted = {}
        for entry in _typed(fields, "outputs", list, ()):
            name, parameters = _name(entry, "output"), _parameters(entry)
            classes = _typed(parameters, "classification", int, 0)
            if classes < 0:
                raise InvalidArgument(f"expected 'classification' to be a count, got {classes}")
            binary = _typed(parameters, "binary_data", bool, self._default.binary)
            wanted[name] = _Wanted(binary, classes)
        return wanted or None

    def encode(self, result: Result) -> Reply:
        version, outputs, tail = self._version, [], []
        wanted = self._wanted or dict.fromkeys(result, self._default)
        all_binary = all(how.binary and not how.classes for how in wanted.values())
        check_reply_size(result, "binary" if all_binary else "json", self._service.limits)
        for name, (binary, classes) in wanted.items():
            array, declared = result[name], version.config.declared_outputs.get(name)
            if declared and declared.reshaped is not None:
                array = _reshape(array, declared.reshaped, declared.shape, name)
            if classes:
                array = self._classified(name, array, classes)
            if array.dtype not in DATATYPES:
                dtype = dtype_name(array.dtype)
                raise InvalidArgument(f"output '{name}' is {dtype}, which only /v1 can return")
            entry = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
            if binary:
                tail.append(to_bytes(array))
                entry["parameters"] = {"binary_data_size": len(tail[-1])}
            else:
                entry["data"] = nested(array.reshape(-1))
            outputs.append(entry)
        reply = {"model_name": self._name, "model_version": str(version.number), "outputs": outputs}
        if self._id is not None:
            reply["id"] = self._id
        return binary_reply(reply, tail) if tail else json_reply(reply)

    def _classified(self, name: str, scores: NDArray, count: int) -> NDArray:
        """The highest values of each row, as 'value:index' or 'value:index:label'."""
        if scores.dtype not in REALS:
            raise InvalidArgument(f"output '{name}' is {dtype_name(scores.dtype)}, not scores")
        batch = scores.shape[:1] if self._version.declared_batch_size else ()
        width = math.prod(scores.shape[len(batch) :])
        labels, texts = self._version.loaded.class_labels.get(name, ()), []
        for row in scores.reshape(math.prod(batch), width) if width else ():
            # Sorting the reversed row keeps the first of equal values first.
            order = width - 1 - np.argsort(row[::-1], kind="stable")[::-1][:count]
            for index in order.tolist():
                parts = (str(row[index]), str(index), *labels[index : index + 1])
                texts.append(":".join(parts).encode())
        return np.array(texts, STRING).reshape(*batch, min(count, width))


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


def _read_inputs(
    fields: Mapping[str, Any], tail: memoryview | None, declared: Mapping[str, Tensor]
) -> dict[str, NDArray]:
    inputs, offset = {}, 0
    for entry in _typed(fields, "inputs", list, ()):
        name = _name(entry, "input")
        try:
            if name in inputs:
                raise InvalidArgument("it is given twice")
            dtype = _dtype(entry.get("datatype"), declared.get(name))
            size = _parameters(entry).get("binary_data_size")
            if (size is None) == (entry.get("data") is None):
                raise InvalidArgument("expected either 'data' or the parameter 'binary_data_size'")
            form = {"data": entry["data"]} if size is None else {"offset": offset, "nbytes": size}
            inputs[name] = decode_tensor({"shape": entry.get("shape"), **form}, dtype, tail)
        except Error as error:
            raise of_input(name, error) from None
        offset += size or 0
    if tail is not None and offset != len(tail):
        raise InvalidArgument(f"the inputs take {offset} bytes, but {len(tail)} follow the JSON")
    # In the model's order, so that callers share plans and batches whichever order they use.
    return {name: inputs[name] for name in declared if name in inputs} | inputs


def _dtype(datatype: Any, declared: Tensor | None) -> DType:
    if not isinstance(datatype, str) or datatype not in DTYPES:
        hint = suggestion(str(datatype), DTYPES)
        raise InvalidArgument(f"expected a 'datatype' such as FP32, got {brief(datatype)}{hint}")
    dtype = DTYPES[datatype]
    if declared and declared.dtype is not None and declared.dtype != dtype:
        expected = DATATYPES.get(declared.dtype) or dtype_name(declared.dtype)
        raise InvalidArgument(f"expected {expected}, got {datatype}")
    return dtype


def _reshape(array: NDArray, before: tuple[int, ...], after: tuple[int, ...], name: str) -> NDArray:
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
