"""The sorted table, in LevelDB's format, that is a checkpoint's index."""

import io
import struct
from collections.abc import Iterator

import google_crc32c

from .. import wire
from ..budget import Budget
from ..formats import TABLE_MAGIC
from .snappy import decompress

_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_ENTRY_OVERHEAD_BYTES = 200


def masked(crc: int) -> int:
    """A CRC-32C as it is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes, budget: Budget) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(TABLE_MAGIC):
        raise wire.Malformed("it does not end as a checkpoint's index does")
    footer = io.BytesIO(data[-_FOOTER_BYTES:])
    _read_handle(footer)  # Of the metadata block, which is empty.
    table: dict[bytes, bytes] = {}
    read_to = 0
    for _, handle in _entries(_block(data, *_read_handle(footer), budget), budget):
        offset, size = _read_handle(io.BytesIO(handle))
        if offset < read_to:
            raise wire.Malformed("its blocks overlap")
        read_to = offset + size + _TRAILER.size
        table.update(_entries(_block(data, offset, size, budget), budget))
    return table


def _read_handle(file: io.BytesIO) -> tuple[int, int]:
    return wire.read_varint(file), wire.read_varint(file)


def _block(data: bytes, offset: int, size: int, budget: Budget) -> bytes:
    end = offset + size
    if end + _TRAILER.size > len(data):
        raise wire.Malformed("a block lies past its end")
    compressed, checksum = _TRAILER.unpack_from(data, end)
    if masked(google_crc32c.value(data[offset : end + 1])) != checksum:
        raise wire.Malformed("a block does not match its checksum")
    return decompress(data[offset:end], budget) if compressed else data[offset:end]


def _entries(block: bytes, budget: Budget) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as the part that it doesn't share with the one before."""
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    file = io.BytesIO(block)
    key = b""
    while file.tell() < end:
        shared, own, size = (wire.read_varint(file) for _ in range(3))
        if shared > len(key) or file.tell() + own + size > end:
            raise wire.Malformed("an entry runs past its block")
        budget.spend_bytes(shared + own + size + _ENTRY_OVERHEAD_BYTES)
        key = key[:shared] + file.read(own)
        yield key, file.read(size)
