import json

import numpy as np
import pytest

import flowlane


def test_numbers_and_arrays_take_their_neighbours_dtype():
    g = flowlane.Graph()
    x = g.placeholder("x", np.float64, [None, 2])
    h = np.ones(2, np.float32) * (x @ [[1, 0], [0, 2]]) - 0.1
    y = g.op("ConcatV2", -(h**2), np.zeros((1, 2), int), 0)
    result = flowlane.load(g).run({x: [[1, 1]]}, outputs=y)
    np.testing.assert_array_equal(result[y], [[-(0.9**2), -(1.9**2)], [0, 0]])


def test_device_scopes_nest_and_the_dict_is_plain_json():
    g = flowlane.Graph(default_device="cpu")
    x = g.placeholder("x", "int32")
    with g.device("/job:worker/task:1"), g.device("gpu:0"):
        inner = g.op("Split", 0, x, num_split=2, name="inner", cost={"gpu": 3})
        g.op("Neg", inner.output(1), name="free", device="auto", after=[x], colocate=[inner])
    written = json.loads(json.dumps(g.as_dict()))
    *_, inner, free = written["nodes"]
    assert inner["device"] == "/job:worker/task:1/device:GPU:0"
    assert free == {"name": "free", "op": "Neg", "inputs": ["inner:1", "^x"], "colocate": ["inner"]}
    assert flowlane.load(written).run({"x": [1, 2]})["free"].tolist() == [-2]


def test_a_constant_is_copied():
    g, value = flowlane.Graph(), np.ones(2)
    g.constant(value, name="c")
    value[:] = 5
    assert flowlane.load(g).run()["c"].tolist() == [1, 1]


def test_a_loaded_dict_keeps_the_values_that_it_had():
    weights, x = np.eye(20, dtype=np.float32), {"x": np.ones((1, 20), np.float32)}
    nodes = [
        {"name": "x", "op": "Placeholder", "attrs": {"dtype": "float32"}},
        {"name": "w", "op": "Const", "attrs": {"value": weights}},
        {"name": "y", "op": "MatMul", "inputs": ["x", "w"]},
    ]
    before = flowlane.load({"nodes": nodes})
    before.warm_up(x)
    weights *= 2
    after = flowlane.load({"nodes": nodes})
    for tier in ("first", "tuned"):
        assert [model.run(x, tier=tier)["y"][0, 0] for model in (before, after)] == [1, 2]


def test_mistakes_that_a_plan_could_not_explain_are_refused_at_once():
    g = flowlane.Graph()
    x = g.placeholder("x", "float32")
    with pytest.raises(flowlane.InvalidArgument, match="two nodes are named 'x'"):
        g.op("Neg", x, name="x")
    with pytest.raises(flowlane.InvalidArgument, match="another Graph"):
        flowlane.Graph().op("Neg", x)
