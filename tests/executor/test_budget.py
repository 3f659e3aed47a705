"""The strings that a run makes count against its budget for as long as any tensor has them."""

import numpy as np
import pytest

import flowlane
from flowlane.schemas.limits import MIB
from tests.executor.support import load_within

LONG = np.array([[b"a" * MIB, b"b"], [b"c", b"d"]], object)
MAKERS = {
    "StringJoin": lambda g, x, suffix: g.op("StringJoin", x, suffix),
    "AddV2": lambda g, x, suffix: g.op("AddV2", x, suffix),
    "StringUpper": lambda g, x, suffix: g.op("StringUpper", g.op("AddV2", x, suffix)),
}
PASSERS = {
    "as it is": lambda g, y: y,
    "viewed": lambda g, y: g.op("ExpandDims", y, 0),
    "copied": lambda g, y: g.op("Pack", y),
    "gathered": lambda g, y: g.op("GatherV2", y, [1, 0], 0),
    "copied by a view op": lambda g, y: g.op("Reshape", g.op("Transpose", y, [1, 0]), [-1]),
}


def many_results(count, make, pass_on):
    g = flowlane.Graph()
    x = g.placeholder("x", "string")
    results = [pass_on(g, make(g, x, str(i))) for i in range(count)]
    g.op("StringLength", g.op("Pack", *results), name="y")
    return load_within(g, max_memory_bytes=32 * MIB)


@pytest.mark.parametrize("passer", PASSERS)
@pytest.mark.parametrize("maker", MAKERS)
def test_strings_that_are_alive_together_must_fit(maker, passer):
    make, pass_on = MAKERS[maker], PASSERS[passer]
    assert many_results(5, make, pass_on).run({"x": LONG})["y"].max() == MIB + 1
    with pytest.raises(flowlane.TooLarge) as refusal:
        many_results(64, make, pass_on).run({"x": LONG})
    assert "StringLength" not in str(refusal.value) and "node 'y'" not in str(refusal.value)


def test_strings_that_are_dropped_no_longer_count():
    g = flowlane.Graph()
    y = g.placeholder("x", "string")
    for _ in range(64):
        y = g.op("GatherV2", g.op("AddV2", y, "a"), [0, 1], 0)
    g.op("StringLength", y, name="y")
    assert load_within(g, max_memory_bytes=32 * MIB).run({"x": LONG})["y"].max() == MIB + 64


def listed(element):
    g = flowlane.Graph()
    x = g.placeholder("x", "string")
    items = g.op("EmptyTensorList", -1, -1, element_dtype="string")
    for _ in range(64):
        x = element(g, x)
        items = g.op("TensorListPushBack", items, x)
    first = g.op("TensorListGetItem", items, 0, -1, element_dtype="string")
    g.op("StringLength", first, name="y")
    return load_within(g, max_memory_bytes=32 * MIB)


def test_a_list_counts_new_strings_but_not_those_of_the_inputs():
    assert listed(lambda g, x: x).run({"x": LONG})["y"].max() == MIB
    with pytest.raises(flowlane.TooLarge):
        listed(lambda g, x: g.op("AddV2", x, "a")).run({"x": LONG})
