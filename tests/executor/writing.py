"""JSON graphs with functions, in few words."""

from collections import Counter

import pytest

from flowlane.schemas.dtypes import parse_dtype
from flowlane.schemas.tensor_values import to_array

on_every_tier = pytest.mark.parametrize("tier", ["reference", "first", "tuned"])


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "inputs": list(inputs), "attrs": attrs}


def const(name, value, dtype=None):
    return node(name, "Const", value=to_array(value, dtype and parse_dtype(dtype)))


def fed(name, dtype="float32"):
    return node(name, "Placeholder", dtype=dtype)


def function(inputs, nodes, *outputs, targets=()):
    """`inputs` maps names to dtypes."""
    parameters = [{"name": name, "dtype": dtype} for name, dtype in inputs.items()]
    return {"inputs": parameters, "nodes": nodes, "outputs": outputs, "targets": targets}


def counted_loop(before, variables, body, results, after=(), targets=()):
    """A graph whose node `loop` runs `body` for each `i` below the input `n`.

    `variables` maps nodes of `before` to their dtypes. They are `loop:2` and onwards.
    """
    inputs = {"i": "int32", "n": "int32", **variables}
    step = [const("one", 1), node("next", "AddV2", "i", "one")]
    loop = node("loop", "While", "zero", "n", *variables, cond="below", body="step")
    return {
        "nodes": [const("zero", 0), fed("n", "int32"), *before, loop, *after],
        "functions": {
            "below": function(inputs, [node("less", "Less", "i", "n")], "less"),
            "step": function(inputs, [*step, *body], "next", "n", *results, targets=targets),
        },
    }


def fetch(model, output, tier="auto", **inputs):
    return model.run(inputs, outputs=[output], tier=tier)[output].tolist()


def steps(result):
    """How often each node ran."""
    return Counter(event["name"] for event in result.trace)


def planned_shapes(model, name, **inputs):
    rows = model.plan(inputs, outputs=[name])["nodes"]
    return next(row["shapes"] for row in rows if row["name"] == name)
