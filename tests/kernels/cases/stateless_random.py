"""Random numbers from a seed: the very ones that TensorFlow gives."""

from tests.kernels.table import Case, array, sample

key, counter = array([2**63 + 12345], "uint64"), array([2**64 - 2, 7], "uint64")
stream = key, counter, 1
SEED = (1, 2)

CASES = [
    Case(
        "StatelessRandomGetKeyCounter",
        SEED,
        expect=[
            array([10413732777507651514], "uint64"),
            array([0, 17830669156045600267], "uint64"),
        ],
    ),
    Case("StatelessRandomGetKeyCounter", (-1, 2**31 - 1)),
    Case("StatelessRandomGetKeyCounterAlg", array([-(2**40), 2**62], "int64")),
    Case("StatelessRandomGetKeyCounter", (1, 2, 3), error=r"shape \[2\]"),
    Case("StatelessRandomGetAlg", expect=1),
    Case("StatelessRandomUniformV2", (3,), key, counter, 3),
    Case("StatelessRandomUniformV2", (3,), key, counter, 2, error="alg must be"),
    Case("StatelessRandomUniformV2", (3,), key, counter[:1], 1, error="counter must hold 2"),
    Case("StatelessRandomUniformV2", (-1,), *stream, error="negative"),
    Case("StatelessRandomUniformInt", (9,), SEED, -3, 4),
    Case("StatelessRandomUniformIntV2", (9,), *stream, -(2**31), 2**31 - 1),
    Case("StatelessRandomUniformIntV2", (9,), *stream, *array([-(2**62), 2**62 + 5], "int64")),
    Case("StatelessRandomUniformIntV2", (2,), *stream, 3, 3, error="must be below"),
    Case("StatelessRandomUniformFullInt", (5,), SEED, dtype="uint32"),
    *[
        Case("StatelessRandomUniformFullIntV2", (5,), *stream, dtype=dtype)
        for dtype in ("int32", "int64", "uint32", "uint64")
    ],
    Case("StatelessMultinomial", sample(1, 5), 20, SEED),
    Case("StatelessMultinomial", sample(3, 4, dtype="float64"), 4, SEED, output_dtype="int32"),
    Case("StatelessMultinomial", sample(3, 4), 0, SEED),
    Case("StatelessMultinomial", sample(3, 0), 2, SEED, error="a class or more"),
]
for op in ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"]:
    CASES += [Case(op, shape, SEED) for shape in [(2, 3), (0, 2), array([], "int32")]]
    CASES += [
        Case(f"{op}V2", (5, 21), *stream, dtype=dtype)
        for dtype in ("bfloat16", "float16", "float32", "float64")
    ]
