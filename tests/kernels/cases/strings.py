"""Editing, splitting, joining, matching and hashing strings."""

import math

from tests.kernels.table import Case, array, sample

words = array([["Hello", " wORLD\t\n"], ["", "Ünï çödé ΣΑΣ ß"], [b"\xff\0", "a\0"]], "string")
lines = ("a b  c", "", " lead", "trail ", "  ", "a,b;;c,", "é\tü\n")
none = array([], "string")

CASES = [
    *[
        Case(op, x)
        for op in ["StringLower", "StringUpper", "StringStrip", "StringLength"]
        for x in (words, " One ", none)
    ],
    *[Case(op, words[:2], encoding="utf-8") for op in ["StringLower", "StringUpper"]],
    Case("StringLower", "ÀB", expect="Àb"),
    Case("StringLower", (1, 2), error="expected inputs of string"),
    Case("StringLength", words, unit="UTF8_CHAR"),
    Case("StringJoin", [words, "-", words], separator=", "),
    Case("StringJoin", ["a", "b\0"], expect="ab\0"),
    Case("StringJoin", [none, "a"]),
    Case("StringJoin", [words, ("a", "b")], error="must agree"),
    *[Case("ReduceJoin", words, axes, separator="|") for axes in (0, -1, (0, 1), (1, 0))],
    Case("ReduceJoin", words, 1, keep_dims=True),
    Case("ReduceJoin", words, array([], "int32")),
    Case("ReduceJoin", none, 0, expect=""),
    Case("ReduceJoin", words, 2, error="axis must be in"),
    Case("UnsortedSegmentJoin", words, (2, 0, 2), 4, separator="+"),
    Case("UnsortedSegmentJoin", words[:2], ((1, 0), (1, 1)), 2),
    Case("UnsortedSegmentJoin", none, array([], "int32"), 2),
    Case("UnsortedSegmentJoin", words, (2, 0, 3), 3, error=r"segment_ids\[2\] = 3"),
    *[
        Case("StringSplit", lines, cuts, skip_empty=skip)
        for cuts in (" ", ",;", "")
        for skip in (True, False)
    ],
    *[
        Case("StringSplitV2", lines, sep, maxsplit=n)
        for sep in ("", " ", ";;")
        for n in (-1, 0, 1, 2)
    ],
    *[Case(op, none, " ") for op in ["StringSplit", "StringSplitV2"]],
    *[Case(op, words, " ", error="rank 1") for op in ["StringSplit", "StringSplitV2"]],
]

for unit in ("BYTE", "UTF8_CHAR"):
    CASES += [
        *[
            Case("Substr", ("abc", "héllo €", "🙂ab"), pos, length, unit=unit)
            for pos, length in [(0, 2), (1, 99), (-3, 2), (3, 1), (1, -1), (1, 0)]
        ],
        Case("Substr", "aé€", (0, 1, 2), (1, 1, 5), unit=unit),
        Case("Substr", (("ab", "cd"), ("éf", "gh")), (0, 1), (2, 1), unit=unit),
        Case("Substr", "", 0, 1, unit=unit, expect=""),
        Case("Substr", none, 0, 1, unit=unit),
        *[Case("Substr", "abc", pos, 1, unit=unit, error="pos must be in") for pos in (4, -4)],
    ]


def ngrams(tokens, splits, widths, pad_width, short=False, **checks):
    marks = {"separator": "|", "left_pad": "<", "right_pad": ">"}
    sizes = {"ngram_widths": widths, "pad_width": pad_width, "preserve_short_sequences": short}
    return Case("StringNGrams", tokens, splits, **marks, **sizes, **checks)


tokens, splits = tuple("abcdef"), array([0, 4, 4, 5, 6], "int64")
CASES += [
    *[ngrams(tokens, splits, w, pad) for w in ([2], [1, 3]) for pad in (0, 1, -1)],
    *[ngrams(tokens, splits, [5], pad, short=True) for pad in (0, 1)],
    ngrams(tokens, (0, 6), [5], 0, expect=[("a|b|c|d|e", "b|c|d|e|f"), (0, 2)]),
    ngrams(none, (0, 0), [2], -1),
    ngrams(tokens, (0, 7), [2], 0, error="data_splits must rise"),
    ngrams(tokens, splits, [0], 0, error="must be positive"),
]

numbers = array([1 / 3, 1e10, 1e-5, math.nan, -math.inf, 100000, 0.1])
CASES += [
    *[
        Case("StringFormat", [x], summarize=count)
        for x in (numbers, numbers.astype("float64"), sample(5, 3, 4, dtype="int8"), words)
        for count in (-1, 0, 1, 2)
    ],
    Case("StringFormat", ["a'\1", (True, False), none], template="{}, {}{}.", placeholder="{}"),
    Case("StringFormat", [1], template="%s and %s", error="2 places for 1"),
    Case("PrintV2", "shown nowhere", peer="TensorFlow returns no tensor", expect=[]),
    Case("Print", (1, 2), ["shown nowhere"], expect=(1, 2), peer=lambda tf, x, data: x),
]

padded = array([["a", "bb", *[""] * 200], ["bb", *["pad"] * 200, ""]], "string")
CASES += [
    *[Case(op, *pair) for op in ("Equal", "NotEqual") for pair in ((padded, ""), ("bb", padded))],
    *[Case(op, padded) for op in ("StringLength", "StringUpper")],
    Case("StringSplit", padded[1], "a"),
]

texts = ("Hello, World!", "", "aab", "é€ x", b"a\xffb", "a\nb")
CASES += [
    *[
        Case("StaticRegexReplace", texts, pattern=pattern, rewrite=rewrite)
        for pattern, rewrite in [
            (r"[[:punct:]]", ""),
            (r"(\w)(\w)?", r"\2\\\1\0"),
            ("a*", "-"),
            ("", "."),
            (r"^|\b|$", "|"),
            (r"\p{Ll}|.$", "_"),
            ("a", r"\1"),
        ]
    ],
    Case("StaticRegexReplace", "aaa", pattern="a", rewrite="b", replace_global=False, expect="baa"),
    Case("StaticRegexReplace", texts, pattern="(", rewrite="", error="not a regular expression"),
    Case("StaticRegexReplace", texts, pattern=r"(a)\1", rewrite="", error="not a regular"),
    Case("RegexReplace", texts, "[aeiou]+", r"<\0>"),
    Case("RegexReplace", texts, "[", "", error="not a regular expression"),
    *[Case("StaticRegexFullMatch", texts, pattern=p) for p in ("a.b", ".*", "", "(?i)h.*")],
    # A matcher that backtracks would never finish.
    Case("StaticRegexFullMatch", "a" * 200, pattern="(a+)+b", expect=False),
    Case("RegexFullMatch", texts, r"\pL+"),
    Case("RegexFullMatch", texts, ("a", "b"), error="rank 0"),
]

# Each hash has paths of its own for several lengths.
keys = tuple("0123456789é" * 30)
keys = tuple("".join(keys[:n]) for n in (0, 1, 3, 4, 7, 8, 9, 15, 16, 30, 33, 64, 65, 300))
for op, attrs in [
    ("StringToHashBucket", {}),
    ("StringToHashBucketFast", {}),
    ("StringToHashBucketStrong", {"key": [133, -137]}),
]:
    CASES += [Case(op, keys, num_buckets=2**63 - 1, **attrs)]
    CASES += [Case(op, x, num_buckets=10, **attrs) for x in (words, "a", none)]
    CASES += [Case(op, words, num_buckets=0, error="must be positive", **attrs)]
CASES.append(
    Case(
        "StringToHashBucket", "a", num_buckets=2**63 - 1, expect=array(2996632905371535868, "int64")
    )
)
