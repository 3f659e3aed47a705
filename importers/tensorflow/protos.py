"""The messages of formats.proto, and reading them from binary and text files."""

import re
from importlib import resources
from io import BufferedIOBase
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ...schemas.json_text import as_utf8
from ...schemas.limits import Limits
from .. import wire

Message: TypeAlias = Any
"""The classes are made at run time, so a type checker cannot know their fields."""

_PACKAGE = "flowlane.tensorflow"
_LARGE_BYTES = 1 << 14
_MAX_DEPTH = 100
# Parsed structure takes about this many times its size in the file.
_GROWTH = 16

# A private pool, so that TensorFlow's own messages can live in the same process.
POOL = descriptor_pool.DescriptorPool()
POOL.Add(
    descriptor_pb2.FileDescriptorSet.FromString(
        resources.files(__package__).joinpath("formats.binpb").read_bytes()
    ).file[0]
)
DATA_TYPES: dict[int, str] = {
    value.number: value.name for value in POOL.FindEnumTypeByName(f"{_PACKAGE}.DataType").values
}


def new(kind: str, **fields: Any) -> Message:
    descriptor = POOL.FindMessageTypeByName(f"{_PACKAGE}.{kind}")
    return message_factory.GetMessageClass(descriptor)(**fields)


def parse(kind: str, data: bytes) -> Message:
    message = new(kind)
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise wire.Malformed(f"the bytes of a {kind} do not parse") from None
    return message


def parse_text(kind: str, file: BufferedIOBase, size: int, limits: Limits) -> Message:
    from google.protobuf import text_format

    limits.check("max_memory_bytes", size * _GROWTH, "parsing the text needs about {} bytes")
    data = as_utf8(file.read())
    # The parser can neither skip nor expand an Any of a type that it lacks, so make it a field.
    data = re.sub(rb"\[type\.googleapis\.com/[\w.]*?(\w+)\](?=\s*:?\s*[{<])", rb"\1", data)
    try:
        return text_format.Parse(data.decode(errors="replace"), new(kind), allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        # The parser quotes the whole line, which may hold a tensor.
        text = str(error)
        raise wire.Malformed(
            text if len(text) < 200 else f"{text[:80]} ... {text[-100:]}"
        ) from None
    except RecursionError:
        raise wire.Malformed("its messages are nested too deeply") from None


def parse_file(kind: str, file: BufferedIOBase, size: int, limits: Limits) -> Message:
    """Parse a binary file, leaving large tensors in it to be read straight into their arrays.

    Parsing it whole would hold each weight three times: as bytes, in the message and as an array.
    """
    return parse(kind, _Skimmer(file, limits).skim(new(kind).DESCRIPTOR, 0, size))


class _Skimmer:
    """Copies a message without its unknown fields, and with offsets for large tensor contents."""

    def __init__(self, file: BufferedIOBase, limits: Limits) -> None:
        self._file = file
        self._limits = limits
        self._parsed_bytes = 0

    def skim(self, descriptor: Any, start: int, end: int, depth: int = 0) -> bytes:
        if depth > _MAX_DEPTH:
            raise wire.Malformed("its messages are nested too deeply")
        known = dict(descriptor.fields_by_number)
        kept = bytearray()
        nodes = 0
        for field in wire.fields(self._file, start, end):
            declared = known.get(field.number)
            if declared is None:
                continue
            inner, size = declared.message_type, field.end - field.body
            if declared.name in ("node", "node_def"):
                nodes += 1
                self._limits.check("max_nodes", nodes, "the model has at least {} nodes")
            if size >= _LARGE_BYTES and inner is not None:
                body = self.skim(inner, field.body, field.end, depth + 1)
                kept += wire.tag(field.number, wire.DELIMITED) + wire.varint(len(body)) + body
            elif size >= _LARGE_BYTES and declared.name == "tensor_content":
                place = new("TensorProto", content_offset=field.body, content_size=size)
                kept += place.SerializeToString()
            else:
                self._parsed_bytes += (field.end - field.start) * (4 if inner is None else _GROWTH)
                self._limits.check(
                    "max_memory_bytes", self._parsed_bytes, "parsing the model needs over {} bytes"
                )
                kept += wire.read_span(self._file, field.start, field.end)
        return bytes(kept)
