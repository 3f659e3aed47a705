"""The stateful random ops: their distributions, and whose stream is whose. Every draw is seeded."""

import math

import numpy as np
import pytest

import flowlane
from tests.kernels.table import Case, array, sample

COUNT = 20_000
# By Kolmogorov and Smirnov, a sample of the right distribution strays further once in 1,000 times.
STRAY = 1.95 / math.sqrt(COUNT)


def normal(x):
    return (1 + np.vectorize(math.erf)(np.divide(x, math.sqrt(2)))) / 2


DISTRIBUTIONS = {
    "RandomUniform": lambda x: x,
    "RandomStandardNormal": normal,
    "TruncatedNormal": lambda x: (normal(x) - normal(-2)) / (normal(2) - normal(-2)),
}


def draw(op, *inputs, **attrs):
    return Case(op, *inputs, seed=1, seed2=2, **attrs).run()[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", DISTRIBUTIONS)
def test_distribution(op, dtype):
    values = draw(op, (4, COUNT // 4), dtype=dtype)
    assert (values.dtype, values.shape) == (dtype, (4, COUNT // 4))
    levels = DISTRIBUTIONS[op](np.sort(values.astype("float64"), axis=None))
    assert np.abs(levels - np.linspace(0, 1, COUNT)).max() < STRAY
    assert 0 <= levels[0] < levels[-1] <= 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_coarse_uniform_numbers_never_reach_one(dtype):
    assert 0.99 < float(draw("RandomUniform", (COUNT,), dtype=dtype).max()) < 1


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("op", DISTRIBUTIONS)
def test_scalars_and_empty_tensors(op, shape):
    assert draw(op, array(shape, "int32"), dtype="float32").shape == shape


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_cover_their_range_evenly(dtype):
    values = draw("RandomUniformInt", (COUNT,), *array([-2, 3], dtype))
    assert values.dtype == dtype
    np.testing.assert_allclose(np.bincount(values + 2) / COUNT, [0.2] * 5, atol=STRAY)


def test_multinomial_follows_each_row():
    logits = array([[0, np.log(3), -np.inf], [np.nan, 1000, 1000], [-np.inf] * 3])
    classes = draw("Multinomial", logits, COUNT)
    assert classes.dtype == "int64"
    shares = np.array([np.bincount(row, minlength=4) for row in classes]) / COUNT
    expected = np.array([[0.25, 0.75, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1]])
    np.testing.assert_allclose(shares, expected, atol=STRAY)
    assert not shares[expected == 0].any()


def test_shuffle_moves_whole_rows():
    rows = np.arange(100).reshape(50, 2)
    shuffled = draw("RandomShuffle", rows)
    assert shuffled.tolist() != rows.tolist() == sorted(shuffled.tolist())
    assert sorted(draw("RandomShuffle", ("a", "b", "c"))) == [b"a", b"b", b"c"]
    assert draw("RandomShuffle", 7) == 7


def two_draws(**seeds):
    shape = {"name": "shape", "op": "Const", "attrs": {"value": array([8], "int32")}}
    twin = {"op": "RandomUniform", "inputs": ["shape"], "attrs": {"dtype": "float64", **seeds}}
    return flowlane.load({"nodes": [shape, {"name": "a", **twin}, {"name": "b", **twin}]})


@pytest.mark.parametrize("tier", ["reference", "first", "tuned"])
def test_unseeded_draws_are_neither_merged_nor_folded(tier):
    models = [two_draws()] * 2 + [two_draws()]
    draws = [tuple(x) for model in models for x in model.run(tier=tier).values()]
    assert len(set(draws)) == 6


def test_a_seeded_stream_moves_on_with_each_run_and_repeats_in_each_instance():
    def history(model):
        return [model.run()["a"].tolist() for _ in range(2)]

    first = history(two_draws(seed=3))
    assert first[0] != first[1]
    assert first == history(two_draws(seed=3)) != history(two_draws(seed=3, seed2=-1))


@pytest.mark.parametrize(
    "case",
    [
        Case("RandomUniform", (2, -1), dtype="float32", error="must not be negative"),
        Case("RandomUniform", (2,), dtype="int32", error="any float type"),
        Case("RandomStandardNormal", (2**20, 2**20), dtype="float32", error="bytes of memory"),
        Case("RandomUniformInt", (2,), 3, 3, error="minval must be below"),
        Case("Multinomial", sample(2, 0), 1, error="a class or more"),
        Case("Multinomial", sample(2, 3), -1, error="must not be negative"),
    ],
    ids=lambda case: case.op,
)
def test_refusal(case):
    with pytest.raises(flowlane.Error, match=case.error):
        case.run()
