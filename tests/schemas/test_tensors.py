import json

import numpy as np
import pytest

from flowlane import InvalidArgument
from flowlane.schemas import json_text
from flowlane.schemas.dtypes import BOOL, PLAIN, STRING, dtype_name
from flowlane.schemas.limits import Limits
from flowlane.schemas.tensor_codec import Tail, decode_tensor, encode_tensor

ENCODINGS = ["json", "b64", "binary"]


def round_trip(array, encoding):
    tail = Tail()
    text = json_text.dumps(encode_tensor(array, encoding, tail))
    json.loads(text, parse_constant=pytest.fail)
    return decode_tensor(json_text.loads(text, Limits()), tail=memoryview(b"".join(tail.parts)))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shape", [(), (0, 3), (40, 50)])
@pytest.mark.parametrize("dtype", sorted(PLAIN, key=dtype_name), ids=dtype_name)
def test_any_bits_survive_a_round_trip(dtype, shape, encoding):
    raw = np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.itemsize)
    array = np.frombuffer(raw, np.uint8) > 127 if dtype == BOOL else np.frombuffer(raw, dtype)
    array = array.reshape(shape).T
    back = round_trip(array, encoding)
    assert (back.dtype, back.shape) == (dtype, array.shape)
    with np.errstate(invalid="ignore"):
        assert ((back == array) | ((back != back) & (array != array))).all()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_special_values_survive_a_round_trip(encoding):
    floats = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45, 7.038531e-26], np.float32)
    assert round_trip(floats, encoding).tobytes() == floats.tobytes()
    strings = np.array([b"", "é".encode(), b"\xff\xfe\x00", b"NaN"], STRING)
    assert round_trip(strings, encoding).tolist() == strings.tolist()


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ({"dtype": "uint8", "data": [300]}, "uint8.*300"),
        ({"dtype": "int32", "data": [1.5]}, "int32.*1.5"),
        ({"dtype": "int32", "data": [True]}, "int32.*True"),
        ({"dtype": "flaot32", "data": [1]}, "did you mean 'float32'"),
        ({"dtype": "int8", "shape": [3], "data": [1]}, "holds 3 values, got 1"),
        ({"dtype": "int8", "shape": [-1], "data": [1]}, "sizes of 0 or more"),
        ({"dtype": "int8", "shape": [2**32, 2**32], "b64": ""}, "takes .* bytes, got 0"),
        ({"dtype": "int8", "shape": [1], "offset": 0, "nbytes": 1}, "binary body"),
        ({"dtype": "string", "shape": [1], "b64": "CQAAAGE="}, "end early"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(tensor, message):
    with pytest.raises(InvalidArgument, match=message):
        decode_tensor(tensor)


@pytest.mark.parametrize("text", [b"[NaN, 1e999]", b'["NaN", 1e999]', b'[-Infinity, "\\ud800"]'])
def test_a_bare_token_lets_nothing_else_through(text):
    with pytest.raises(InvalidArgument, match="invalid JSON"):
        json_text.loads(text, Limits())
