import math
import random

import pytest

import flowlane
from flowlane.schemas.errors import InvalidArgument, TooLarge, UnsupportedOp
from tests.importers.samples import (
    collatz,
    counted_loop,
    enter,
    loop_variable,
    merge,
    switch,
    variable,
)
from tests.importers.writing import BOOL, FLOAT, INT32, const, dtype, node, placeholder, read

INPUTS = [placeholder("x"), placeholder("p", BOOL), switch("s", "x", "p")]
NEGATE_IF_TRUE = [*INPUTS, node("neg", "Neg", "s:1"), merge("y", "s", "neg")]


def ops(graph):
    return [node.op for part in (graph, *graph.functions.values()) for node in part]


@pytest.mark.parametrize(("p", "value", "index"), [(True, -3, 1), (False, 3, 0)])
def test_a_merge_and_its_index(loaded, p, value, index):
    run = loaded([*NEGATE_IF_TRUE, merge("swapped", "neg", "s")])
    assert [run(name, x=3, p=p) for name in ("y", "y:1")] == [value, index]
    assert [run(name, x=3, p=p) for name in ("swapped", "swapped:1")] == [value, 1 - index]


def test_a_merge_can_be_fed(loaded):
    assert loaded([*NEGATE_IF_TRUE, node("z", "Square", "y")])("z", y=4.0) == 16


@pytest.mark.parametrize("anchor", [["^yes"], []])
def test_a_constant_branch_with_or_without_its_control_edge(loaded, anchor):
    pivot = [switch("pivot", "p", "p", BOOL), node("yes", "Identity", "pivot:1")]
    run = loaded([*INPUTS, *pivot, const("seven", 7.0, *anchor), merge("y", "s", "seven")])
    assert (run("y", x=3, p=True), run("y", x=3, p=False)) == (7, 3)


def test_a_branch_may_use_a_tensor_without_a_switch(loaded):
    nodes = [
        node("square", "Square", "x", T=dtype(FLOAT)),
        node("sum", "AddV2", "s:1", "square"),
        merge("y", "s", "sum"),
    ]
    assert loaded(INPUTS + nodes)("y", x=3, p=True) == 12


@pytest.mark.parametrize("inner", ["p", "q"])
def test_nested_conditionals(loaded, inner):
    nodes = [
        placeholder("q", BOOL),
        switch("t", "s:1", inner),
        node("neg", "Neg", "t:1"),
        node("square", "Square", "t"),
        merge("m", "square", "neg"),
        merge("y", "s", "m"),
    ]
    run = loaded(INPUTS + nodes)
    results = [run("y", x=3, p=p, q=q) for p in (True, False) for q in (True, False)]
    assert results == [-3, 9 if inner == "q" else -3, 3, 3]


def test_merges_share_an_if_only_where_they_share_work(imported, loaded):
    nodes = [
        *NEGATE_IF_TRUE,
        merge("shares", "s", "neg"),
        node("python", "PyFunc", "s:1"),
        merge("apart", "s", "python"),
    ]
    found = ops(imported(nodes))
    assert (found.count("If"), found.count("Neg")) == (2, 1)
    assert loaded(nodes)("shares", x=3, p=True) == -3


def gradient_like(op):
    """The second conditional needs the first one's result, and a value from inside it."""
    return [
        *INPUTS,
        node("inner", op, "s:1"),
        merge("y", "s", "inner"),
        switch("t", "y", "p"),
        node("product", "Mul", "t:1", "inner"),
        merge("z", "t", "product"),
    ]


def test_a_later_conditional_computes_an_earlier_branchs_value_again(loaded):
    assert loaded(gradient_like("Neg"))("z", x=3, p=True) == 9


def test_but_never_runs_a_stateful_op_twice(loaded):
    run = loaded(gradient_like("CheckNumerics"))
    assert run("y", x=3, p=True) == 3
    with pytest.raises(UnsupportedOp, match="Merge"):
        run("z", x=3, p=True)


@pytest.mark.parametrize(
    "dead",
    [
        [node("dead", "PyFunc", "s:1")],
        [node("dead", "Mul", "s:1", "gone")],
        [node("dead", "AssignSub", "frozen:1", "s:1"), switch("frozen", "moving_mean", "p")],
        [node("dead", "Mul", "s:1", "t:1"), switch("t", "rate", "p"), placeholder("rate")],
        [],
    ],
)
def test_training_leftovers_behind_a_constant_switch(loaded, dead):
    nodes = [
        placeholder("x"),
        const("p", False),
        const("moving_mean", 0.0),
        switch("s", "x", "p"),
        node("live", "Neg", "s"),
        merge("y", "live", "dead"),
    ]
    assert loaded(nodes + dead)("y", x=3) == -3


@pytest.mark.parametrize("end", [merge("y", "neg"), node("y", "Identity", "neg")])
def test_a_branch_whose_other_side_was_removed(loaded, end):
    run = loaded([*INPUTS, node("neg", "Neg", "s:1"), end])
    assert run("y", x=3, p=True) == -3
    with pytest.raises(InvalidArgument, match="true side of 's' is needed but was not taken"):
        run("y", x=3, p=False)


def test_a_merge_waits_for_the_live_branchs_effects_only(loaded):
    nodes = [
        node("on_false", "Identity", "s"),
        node("check", "CheckNumerics", "on_false"),
        node("neg", "Neg", "s:1"),
        node("y", "Merge", "s", "neg", "^check", "^neg", T=dtype(FLOAT)),
    ]
    run = loaded(INPUTS + nodes)
    assert [run("y", x=3, p=p) for p in (True, False)] == [-3, 3]
    assert run("y", x=math.inf, p=True) == -math.inf
    with pytest.raises(InvalidArgument, match="NaN or infinite"):
        run("y", x=math.inf, p=False)


@pytest.mark.parametrize("count", [1, 2, 3, 70])
def test_a_switch_of_many_ways(loaded, count):
    nodes = [
        placeholder("x"),
        placeholder("i", INT32),
        node("s", "_SwitchN", "x", "i", num_outs=count, T=dtype(FLOAT)),
        node("y", "Merge", *[f"sum{k}" for k in range(count)], "^check", T=dtype(FLOAT)),
        node("check", "CheckNumerics", "sum0"),
    ]
    for k in range(count):
        nodes += [const(f"k{k}", float(k)), node(f"sum{k}", "AddV2", f"s:{k}", f"k{k}")]
    run = loaded(nodes)
    assert [run("y", x=10, i=i) - 10 for i in range(-1, count + 1)] == [
        count - 1,
        *range(count),
        count - 1,
    ]
    assert count == 1 or run("y", x=math.inf, i=1) == math.inf
    with pytest.raises(InvalidArgument, match="NaN or infinite"):
        run("y", x=math.inf, i=0)


def test_a_merge_that_is_a_race_is_refused_only_if_needed(loaded):
    run = loaded([*NEGATE_IF_TRUE, merge("race", "x", "y")])
    assert run("y", x=3, p=True) == -3
    with pytest.raises(UnsupportedOp, match="Merge"):
        run("race", x=3, p=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_with_a_conditional_in_any_order(loaded, seed):
    nodes = collatz()
    random.Random(seed).shuffle(nodes)
    run = loaded(nodes)
    assert [run("loop/x/exit", x=6, n=n) for n in range(5)] == [6, 3, 10, 5, 16]
    assert run("loop/i/exit", x=6, n=4) == 4


def test_the_graphs_ends_are_its_exits(saved):
    result = flowlane.load(saved(collatz())).run({"x": 6, "n": 2})
    assert {name: value.item() for name, value in result.items()} == {
        "loop/i/exit": 2,
        "loop/x/exit": 10,
    }


def nested_loops(depth):
    """`0/total/exit` is `n` to the power of `depth`."""
    nodes = [placeholder("n", INT32), const("start", 0)]
    limit, total, anchor = "n", "start", []
    for level in range(depth):
        following = f"{level + 1}/total/exit" if level + 1 < depth else "increment"
        nodes += counted_loop(str(level), limit, *anchor)
        nodes += loop_variable(str(level), "total", total, following)
        limit, total, anchor = f"{level}/limit", f"{level}/total/in", [f"^{level}/i/in"]
    return [*nodes, node("increment", "AddV2", total, f"{depth - 1}/one")]


def test_nested_loops(loaded):
    assert loaded(nested_loops(3)[::-1])("0/total/exit", n=3) == 27


def test_deep_nesting_is_bounded(saved):
    with pytest.raises(TooLarge, match="control flow unfolds"):
        read(saved(nested_loops(60)), max_nodes=2000)


def test_a_loop_runs_without_the_variables_that_training_added(loaded):
    training = [
        *loop_variable("loop", "count", "n", "counted"),
        node("push", "StackPushV2", "loop/x/in"),
        node("counted", "Identity", "loop/count/in", "^push"),
    ]
    run = loaded(collatz() + training)
    assert run("loop/x/exit", x=6, n=2) == 10
    with pytest.raises(UnsupportedOp, match="StackPushV2"):
        run("loop/count/exit", x=6, n=2)


def test_assignments_keep_their_order_in_loops_and_branches(loaded):
    nodes = [
        placeholder("n", INT32),
        placeholder("p", BOOL),
        variable("v", code=INT32),
        node("reset", "Assign", "v", "n"),
        node("after_reset", "Identity", "n", "^reset"),
        *counted_loop("loop", "after_reset"),
        *loop_variable("loop", "last", "n", "added"),
        enter("inside", "v", "loop", op="RefEnter"),
        node("added", "AssignAdd", "inside", "loop/i/in"),
        node("gate", "RefSwitch", "v", "p", T=dtype(INT32)),
        switch("last", "loop/last/exit", "p", INT32),
        node("doubled", "AssignAdd", "gate:1", "last:1"),
        merge("y", "last", "doubled", code=INT32),
    ]
    run = loaded(nodes)
    assert (run("y", n=4, p=False), run("y", n=4, p=True)) == (10, 20)


def test_long_graphs_do_not_recurse(imported):
    nodes = [placeholder("p", BOOL), placeholder("y0")]
    for i in range(1500):
        nodes += [switch(f"s{i}", f"y{i}", "p"), merge(f"y{i + 1}", f"s{i}", f"s{i}:1")]
    assert ops(imported(nodes)).count("If") == 1500
