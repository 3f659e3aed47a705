"""Reading in windows must give what reading at once does. The windows here are tiny."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flowlane.schemas import json_text, long_json, tensor_values
from flowlane.schemas.errors import Error, InvalidArgument, TooLarge
from flowlane.schemas.limits import Limits
from flowlane.schemas.long_json import LongList
from flowlane.schemas.tensor_values import decode_base64, to_array

LIMITS = Limits()
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
windows = st.integers(2, 40)
texts = st.text('ab"\\,[]{}: é', max_size=12)
documents = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=20,
)


def in_windows(text, window, limits=LIMITS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_json, "WINDOW", window)
        patch.setattr(json_text, "_LONG_BYTES", 0)
        return json_text.loads(text, limits)


def outcome(read):
    try:
        return json.dumps(read(), default=list)
    except InvalidArgument:
        return "refused"


@quick
@given(documents, windows, st.sampled_from([None, 3]))
def test_any_document(document, window, indent):
    text = json.dumps(document, indent=indent, ensure_ascii=False).encode()
    assert outcome(lambda: in_windows(text, window)) == json.dumps(document)


@quick
@given(documents, windows, st.integers(0, 999), st.sampled_from([b"", *b', ] } " [ : 1'.split()]))
def test_any_damaged_document(document, window, place, insert):
    text = json.dumps([document]).encode()
    place %= len(text)
    text = text[:place] + insert + text[place + 1 :]
    expected = outcome(lambda: json_text.loads(text, LIMITS))
    assert outcome(lambda: in_windows(text, window)) == expected


@quick
@given(
    arrays.arrays(
        st.sampled_from(["float32", "int64", "bool"]), arrays.array_shapes(min_dims=2, max_side=4)
    ),
    st.sampled_from([None, "float32", "int8", "int64", "bool", "complex64"]),
    st.integers(60, 90),
)
def test_a_long_list_is_the_same_tensor(array, dtype, window):
    def tensor(value):
        read = to_array(value, dtype and np.dtype(dtype))
        return str(read.dtype), read.shape, read.tobytes().hex()

    text = json.dumps(array.tolist()).encode()
    expected = outcome(lambda: tensor(json.loads(text)))
    assert outcome(lambda: tensor(in_windows(text, window))) == expected


@pytest.mark.parametrize("rows", [[[1] * 9, [1] * 8], [[1] * 9, 1], [1] * 9 + [[1] * 9]])
def test_ragged_long_rows(rows):
    value = in_windows(json.dumps(rows).encode(), 8)
    assert isinstance(value, LongList)
    with pytest.raises(InvalidArgument, match="expected"):
        to_array(value)


def test_rows_gathered_from_objects():
    instances = in_windows(json.dumps([{"a": [n] * 9} for n in (1, 2)]).encode(), 8)
    assert to_array([instance["a"] for instance in instances]).tolist() == [[1] * 9, [2] * 9]


@pytest.mark.parametrize("window", [8, 1000])
def test_limits(window):
    in_windows(b"[" * 100 + b"1" + b"]" * 100, window)
    with pytest.raises(TooLarge, match="max-json-depth"):
        in_windows(b"[" * 101 + b"1" + b"]" * 101, window)
    with pytest.raises(TooLarge, match="max-memory-bytes"):
        in_windows(json.dumps([{}] * 100).encode(), window, Limits(max_memory_bytes=5000))


def test_long_base64(monkeypatch):
    monkeypatch.setattr(tensor_values, "_CHARACTERS_AT_ONCE", 8)
    raw = bytes(range(100))
    for encode in (base64.b64encode, base64.encodebytes, base64.urlsafe_b64encode):
        assert decode_base64(encode(raw).decode()) == raw
    with pytest.raises(Error):
        decode_base64("AAAAAAA=AAAA")


def test_written_text_goes_in_its_place():
    value = {"a": json_text.written_list(np.arange(5), np.asarray, 2), "b": "\0"}
    value["c"] = json_text.written_list([])
    written = json.loads(b"".join(json_text.dump_parts(value)))
    assert written == {"a": [0, 1, 2, 3, 4], "b": "\0", "c": []}
