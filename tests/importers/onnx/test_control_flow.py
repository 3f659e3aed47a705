import numpy as np
import pytest

import flowlane
from tests.importers.onnx.support import floats, load, one_node


def test_a_branch_that_is_not_taken_may_be_wrong_for_the_shapes(tmp_path):
    text = """
    g (float[2, 3] x, bool[1] narrow) => (float[] y) <int64[1] axes = {1}> {
        y = If (narrow) <
            then_branch = a () => (float[] r) { [drop] r = Squeeze (x, axes) },
            else_branch = b () => (float[] r) { r = Neg (x) }>
    }"""
    model, x = load(tmp_path, text), floats(2, 3)
    np.testing.assert_array_equal(model.run({"x": x, "narrow": [False]})["y"], -x)
    with pytest.raises(flowlane.Error, match=r"node 'drop' \(Squeeze\)"):
        model.run({"x": x, "narrow": [True]})


GROWING = """
g (int64 most, bool go, float[N] x, float bound) => (float[?] joined, float[?] totals) {
    joined, totals = Loop (most, go, x) <body =
    b (int64 i, bool c, float[?] so_far) => (bool more, float[?] longer, float total) {
        longer = Concat <axis = 0> (so_far, x)
        total = ReduceSum <keepdims = 0> (longer)
        more = Less (total, bound)
    }>
}"""


@pytest.mark.parametrize(
    ("most", "go", "totals"),
    [(2, True, [6, 9]), (99, True, [6, 9, 12]), (0, True, []), (5, False, [])],
)
def test_a_loop_ends_by_its_count_or_its_condition(tmp_path, most, go, totals):
    result = load(tmp_path, GROWING).run({"most": most, "go": go, "x": [1, 2], "bound": 10})
    assert result["totals"].tolist() == totals
    assert result["joined"].tolist() == [1, 2] * (len(totals) + 1)


def test_an_endless_loop_meets_its_deadline(tmp_path):
    text = """g (float x) => (float y) {
        y = Loop ("", "", x) <
            body = b (int64 i, bool c, float v) => (bool c, float w) { w = Neg (v) }>
    }"""
    with pytest.raises(flowlane.Error) as caught:
        load(tmp_path, text).run({"x": 1}, timeout_ms=50)
    assert caught.value.code == "deadline_exceeded"


def test_nested_bodies_read_the_graphs_around_them(tmp_path):
    text = """
    g (float[2, T] x, float step) => (float[2] last, float[2, T] sums)
    <float[2] zero = {0, 0}, int64 twice = {2}> {
        last, sums = Scan (zero, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1],
            body = b (float[2] s, float[2] row) => (float[2] next, float[2] out) {
                added = Add (s, row)
                next = Loop (twice, "", added) <body =
                c (int64 i, bool go, float[2] v) => (bool go, float[2] w) {
                    w = Add (v, step)
                }>
                out = Identity (next)
            }>
    }"""
    model = load(tmp_path, text)
    result = model.run({"x": [[1, 2, 3], [0, 0, 0]], "step": 10})
    assert result["sums"].tolist() == [[23, 45, 66], [20, 40, 60]]
    assert model.run({"x": np.zeros((2, 0)), "step": 1})["sums"].shape == (2, 0)


def test_a_recurrent_op_stops_at_each_sequence_s_length(tmp_path):
    ones = np.ones((1, 1, 1), np.float32)
    inputs = [np.ones((3, 2, 1), np.float32), ones, ones, None, np.int32([3, 1])]
    options = {"hidden_size": 1, "direction": "reverse", "activations": ["Relu"]}
    model, feeds = one_node("RNN", inputs, outputs=2, **options)
    model = load(tmp_path, model)
    every, last = model.run(feeds).values()
    assert every[:, 0, :, 0].tolist() == [[3, 1], [2, 0], [1, 0]]
    assert last.ravel().tolist() == [3, 1]
    assert [row["op"] for row in model.plan()["nodes"] if row["op"] != "Const"] == [
        "Placeholder",
        "RNN",
    ]
