"""Small image, sound and tf.train.Example files, written on the spot."""

import io
import struct
import wave
import zlib

import numpy as np
from PIL import Image

from tests.kernels.table import sample


def picture(height, width, channels, seed=0):
    return sample(height, width, channels, dtype="uint8", high=256, seed=seed)


def image_file(format, pixels, *more_frames, mode=None, **options):
    first, *rest = (
        Image.fromarray(x[..., 0] if x.shape[2] == 1 else x) for x in (pixels, *more_frames)
    )
    if rest:
        options |= {"save_all": True, "append_images": rest}
    buffer = io.BytesIO()
    (first.convert(mode) if mode else first).save(buffer, format, **options)
    return buffer.getvalue()


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_file(pixels, bits=None, clear=(), claimed_size=None):
    """The kinds that Pillow doesn't write. `clear` is the one transparent colour."""
    height, width, channels = pixels.shape
    bits = bits or 8 * pixels.itemsize
    rows = pixels.astype(pixels.dtype.newbyteorder(">")).reshape(height, -1)
    if bits < 8:
        rows = np.packbits(np.unpackbits(pixels, axis=2)[..., -bits:].reshape(height, -1), axis=1)
    header = struct.pack(
        ">IIBB3x", *(claimed_size or (width, height)), bits, [0, 4, 2, 6][channels - 1]
    )
    chunks = [
        (b"IHDR", header),
        *([(b"tRNS", np.array(clear, ">u2").tobytes())] if len(clear) else []),
        (b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))),
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def wav_file(samples, rate=16000):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((samples.shape[1], samples.itemsize, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return buffer.getvalue()


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _field(number, body):
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def _feature(values):
    if values is None:
        return b""
    if values.dtype.kind == "f":
        return _field(2, _field(1, values.astype("<f4").tobytes()) if values.size else b"")
    if values.dtype.kind == "i":
        return _field(3, _field(1, b"".join(map(_varint, values.tolist()))))
    return _field(1, b"".join(_field(1, value.encode()) for value in values))


def example(**features):
    """A feature is a list of floats, integers or strings; or None, to have no kind."""
    entries = [
        _field(1, key.encode())
        + _field(2, _feature(values if values is None else np.array(values)))
        for key, values in features.items()
    ]
    return _field(1, b"".join(_field(1, entry) for entry in entries))
