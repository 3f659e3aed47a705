"""Snappy decompression, for the small blocks of some checkpoints' indexes."""

import io

from .. import wire
from ..budget import Budget

_LITERAL, _NEAR_COPY, _COPY = 0, 1, 2


def decompress(data: bytes, budget: Budget) -> bytes:
    file = io.BytesIO(data)
    size = wire.read_varint(file)
    budget.spend_bytes(size)
    result = bytearray()

    def number(width: int) -> int:
        return int.from_bytes(file.read(width), "little")

    while file.tell() < len(data) and len(result) <= size:
        rest, kind = divmod(number(1), 4)
        if kind == _LITERAL:
            result += file.read(1 + (rest if rest < 60 else number(rest - 59)))
            continue
        if kind == _NEAR_COPY:
            length, distance = 4 + rest % 8, rest // 8 << 8 | number(1)
        else:
            length, distance = 1 + rest, number(2 if kind == _COPY else 4)
        if not 0 < distance <= len(result):
            raise wire.Malformed("a compressed block copies from before its start")
        # A copy that overlaps its own output repeats it.
        start = len(result) - distance
        result += (result[start : start + length] * (length // distance + 1))[:length]
    if len(result) != size:
        raise wire.Malformed("a compressed block is not of its declared size")
    return bytes(result)
