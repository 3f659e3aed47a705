"""Writes small TensorFlow files without TensorFlow."""

import struct
from typing import NamedTuple

import google_crc32c
import numpy as np

from flowlane.importers.files import read_model
from flowlane.importers.formats import TABLE_MAGIC
from flowlane.importers.tensorflow.protos import new
from flowlane.importers.tensorflow.table_file import masked
from flowlane.importers.wire import varint
from flowlane.schemas.limits import Limits

FLOAT, INT32, STRING, INT64, BOOL, QINT8, RESOURCE = 1, 3, 7, 9, 10, 11, 20
_CODES = {"float32": FLOAT, "int32": INT32, "object": STRING, "int64": INT64, "bool": BOOL}


class Function(NamedTuple):
    name: str


def dtype(code):
    return new("AttrValue", type=code)


def shape_proto(dims):
    return new("TensorShapeProto", dim=[{"size": size} for size in dims])


def shape(*dims):
    return new("AttrValue", shape=shape_proto(dims))


def tensor(code, dims, **values):
    proto = new("TensorProto", dtype=code, tensor_shape=shape_proto(dims), **values)
    return new("AttrValue", tensor=proto)


def attr(value):
    match value:
        case bool():
            return new("AttrValue", b=value)
        case int():
            return new("AttrValue", i=value)
        case float():
            return new("AttrValue", f=value)
        case str():
            return new("AttrValue", s=value.encode())
        case Function(name):
            return new("AttrValue", func={"name": name})
        case np.ndarray() if value.dtype == object:
            return tensor(STRING, value.shape, string_val=value.ravel().tolist())
        case np.ndarray():
            return tensor(_CODES[value.dtype.name], value.shape, tensor_content=value.tobytes())
    return value


def node(name, op, *inputs, device="", **attrs):
    attrs = {key: attr(value) for key, value in attrs.items()}
    return new("NodeDef", name=name, op=op, input=inputs, device=device, attr=attrs)


def strings(value):
    return np.array(np.char.encode(value).tolist(), object)


def const(name, value, *controls):
    """Python's floats and ints are 32 bits wide, as in TensorFlow."""
    if not isinstance(value, np.ndarray):
        value = np.array(value)
        narrow = {"f": np.float32, "i": np.int32}.get(value.dtype.kind, value.dtype)
        value = strings(value) if value.dtype.kind == "U" else value.astype(narrow)
    return node(name, "Const", *controls, value=value, dtype=dtype(_CODES[value.dtype.name]))


def placeholder(name, code=FLOAT):
    return node(name, "Placeholder", dtype=dtype(code))


def function(name, inputs, nodes, results, **fields):
    """`inputs` maps each name to a dtype, or to the fields of an ArgDef."""
    args = [{"name": k, **(v if isinstance(v, dict) else {"type": v})} for k, v in inputs.items()]
    signature = {
        "name": name,
        "input_arg": args,
        "output_arg": [{"name": key} for key in results],
        "attr": fields.pop("template", []),
    }
    return new("FunctionDef", signature=signature, node_def=nodes, ret=results, **fields)


def graph_def(nodes, functions=(), producer=1000):
    library = {"function": functions}
    return new("GraphDef", node=nodes, library=library, versions={"producer": producer})


def write(path, message):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(message.SerializeToString(deterministic=True))
    return path


def read(path, tags=None, **limits):
    return read_model(path, Limits(**limits), tags)


def signature(inputs, outputs):
    """Each maps a key to a tensor's name and dtype."""

    def infos(ports):
        return {key: {"name": name, "dtype": code} for key, (name, code) in ports.items()}

    return new("SignatureDef", inputs=infos(inputs), outputs=infos(outputs))


def meta_graph(graph, tags=("serve",), **fields):
    return new("MetaGraphDef", meta_info_def={"tags": tags}, graph_def=graph, **fields)


def write_saved_model(folder, *meta_graphs):
    saved = new("SavedModel", saved_model_schema_version=1, meta_graphs=meta_graphs)
    write(folder / "saved_model.pb", saved)
    return folder


def _saved_bytes(array):
    """An array as a shard holds it, and the bytes that its checksum covers."""
    if array.dtype != object:
        return array.tobytes(), array.tobytes()
    lengths = [len(value) for value in array.flat]
    summed = np.array(lengths, "<u4").tobytes()
    rest = struct.pack("<I", masked(google_crc32c.value(summed))) + b"".join(array.flat)
    return b"".join(map(varint, lengths)) + rest, summed + rest


def _table(entries):
    data = bytearray()

    def add_block(pairs):
        block = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in pairs)
        block += struct.pack("<II", 0, 1)
        handle = varint(len(data)) + varint(len(block))
        data.extend(block + struct.pack("<BI", 0, masked(google_crc32c.value(block + b"\0"))))
        return handle

    index = [(key, add_block([(key, value)])) for key, value in sorted(entries.items())]
    footer = add_block([]) + add_block(index)
    return bytes(data) + footer.ljust(40, b"\0") + TABLE_MAGIC


def write_checkpoint(folder, values, shards=1, edit=lambda entries: None):
    """A value is an array, or an entry to write as it is. `edit` may change entries' protos."""
    contents = [bytearray() for _ in range(shards)]
    entries = {b"": new("BundleHeaderProto", num_shards=shards)}
    for position, (key, value) in enumerate(values.items()):
        if isinstance(value, np.ndarray):
            stored, summed = _saved_bytes(value)
            shard = position % shards
            value = new(
                "BundleEntryProto",
                dtype=_CODES[value.dtype.name],
                shape=shape_proto(value.shape),
                shard_id=shard,
                offset=len(contents[shard]),
                size=len(stored),
                crc32c=masked(google_crc32c.value(summed)),
            )
            contents[shard] += stored
        entries[key] = value
    edit(entries)
    (folder / "variables").mkdir(parents=True, exist_ok=True)
    table = _table({key: entry.SerializeToString() for key, entry in entries.items()})
    (folder / "variables/variables.index").write_bytes(table)
    for shard, content in enumerate(contents):
        (folder / f"variables/variables.data-{shard:05}-of-{shards:05}").write_bytes(content)
