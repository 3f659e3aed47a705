"""Between strings and numbers, bytes or code points."""

import numpy as np

from tests.kernels.table import Case, array, sample

none = array([], "string")
reals = array([0, -0.0, 1.5, -123456.789, 1e-7, 1e20, np.inf, -np.inf, np.nan])

CASES = [
    *[
        Case("AsString", sample(2, 3, dtype=d, low=-99, high=99))
        for d in ("int8", "int64", "uint32", "bool")
    ],
    *[
        Case("AsString", sample(3, dtype=d))
        for d in ("float16", "bfloat16", "float64", "complex64")
    ],
    *[
        Case("AsString", reals, **attrs)
        for attrs in [
            {},
            {"precision": 2},
            {"scientific": True},
            {"shortest": True},
            {"shortest": True, "precision": 3, "width": 9, "fill": "0"},
            {"width": 12, "fill": "-"},
            {"fill": "+"},
        ]
    ],
    *[Case("AsString", (7, -7), width=4, fill=fill) for fill in ("", "0", " ", "+", "-")],
    Case("AsString", 12, expect="12"),
    Case("AsString", ("a", "bcd")),
    Case("AsString", ("a", "bcd"), width=2),
    Case("AsString", reals[:0]),
    Case("AsString", 1, precision=2, error="do not apply to int32"),
    Case("AsString", 1.0, scientific=True, shortest=True, error="cannot both"),
    Case(
        "StringToNumber", ("1", " -2.5e3 ", "+.5", "7.", "inf", "-Infinity", "nan", "0x1A", "1e50")
    ),
    Case("StringToNumber", "0.1", out_type="float64", expect=array(0.1, "float64")),
    Case("StringToNumber", ("-2147483648", " 007 "), out_type="int32"),
    Case("StringToNumber", (str(2**63 - 1),), out_type="int64"),
    Case("StringToNumber", (str(2**64 - 1),), out_type="uint64"),
    Case("StringToNumber", none),
    *[Case("StringToNumber", text, error="cannot read") for text in ("", "1 2", "1_0", "1f", "é")],
    *[
        Case("StringToNumber", text, out_type="int32", error="cannot read")
        for text in ("1.0", "2147483648", "0x10", "- 1")
    ],
    Case("StringToNumber", "-1", out_type="uint32", error="cannot read"),
]

blobs = ("", "a", "ab", "abc", b"\xfb\xff\xfe\0")
CASES += [
    *[Case("EncodeBase64", blobs, pad=pad) for pad in (False, True)],
    Case(
        "DecodeBase64", ("", "YQ", "YQ==", "YWI=", "YWJj", "-__-AA"), expect=("", "a", *blobs[1:])
    ),
    *[Case("DecodeBase64", text, error="web-safe base64") for text in ("+//+", "Y", "Y Q", "YQ=Q")],
]

raw = array([[bytes(range(16))], [bytes(range(40, 56))]], "string")
CASES += [
    *[
        Case("DecodeRaw", raw, out_type=dtype, little_endian=little)
        for dtype in ("uint8", "int16", "int64", "float16", "float32", "complex64")
        for little in (True, False)
    ],
    Case("DecodeRaw", b"\1\0", out_type="bool", expect=(True, False)),
    *[Case("DecodeRaw", x, out_type="int32") for x in (none, ("", ""))],
    Case("DecodeRaw", ("ab", "a"), out_type="uint8", error="one length"),
    Case("DecodeRaw", "abc", out_type="int16", error="whole number"),
    Case("DecodePaddedRaw", blobs, 3, out_type="uint8"),
    Case("DecodePaddedRaw", ("ab", "abcdef"), 4, out_type="int16", little_endian=False),
    Case("DecodePaddedRaw", none, 4, out_type="int16"),
    Case("DecodePaddedRaw", blobs, 3, out_type="int16", error="multiple of 2"),
]

UTF8 = {"input_encoding": "UTF-8"}
text = ("aé€🙂", "", "\ufeff\ufffd\1\x7f", "")
broken = (
    b"a\xffb",
    b"\xe2\x82a",
    b"\xed\xa0\x80",
    b"\xf0\x9f",
    b"\x98\x80",
    b"\xc0\xaf\xf4\x90\x80",
)
edges = array(
    [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC2, 0xE0, 0xE1, 0xED, 0xF0, 0xF4], "uint8"
)
noise = tuple(edges[row].tobytes() for row in sample(60, 9, dtype="int32", low=0, high=len(edges)))
CASES += [
    Case("UnicodeDecode", "aé", expect=[array([0, 2], "int64"), (97, 233)], **UTF8),
    Case("UnicodeDecode", (text[:2], text[2:]), errors="strict", Tsplits="int32", **UTF8),
    Case("UnicodeDecode", broken, errors="strict", error=r"UTF-8 text, got b'a\\xffb'", **UTF8),
    Case("UnicodeDecode", text, input_encoding="Klingon", error="must be 'UTF-8'"),
    *[Case("UnicodeDecodeWithOffsets", x, **UTF8) for x in (text, none, ("",), ("a",), noise)],
    *[
        Case(
            "UnicodeDecodeWithOffsets",
            text + broken,
            errors=errors,
            replacement_char=63,
            replace_control_characters=True,
            **UTF8,
        )
        for errors in ("replace", "ignore")
    ],
    Case("UnicodeTranscode", (broken[:3], broken[3:]), output_encoding="UTF-8", **UTF8),
    Case("UnicodeTranscode", text[0], output_encoding="UTF-16-BE", **UTF8),
]
codes, splits = (97, 0x1F642, 0, 0xD800, -1, 0xFFFE, 0x110000), array([0, 2, 2, 7], "int64")
CASES += [
    *[
        Case("UnicodeEncode", codes, splits, output_encoding=encoding, errors=errors)
        for encoding in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
        for errors in ("replace", "ignore")
    ],
    Case("UnicodeEncode", codes, (0, 7), output_encoding="UTF-8", replacement_char=63),
    Case("UnicodeEncode", array([], "int32"), (0,), output_encoding="UTF-8"),
    Case("UnicodeEncode", codes, splits, output_encoding="UTF-8", errors="strict", error="55296"),
    Case("UnicodeEncode", codes, (0, 8), output_encoding="UTF-8", error="must rise"),
]
