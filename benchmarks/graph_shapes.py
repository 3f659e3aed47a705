"""Requests for graphs of unusual shape. Each function's size, in JSON, is proportional to `n`."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

Json = dict[str, Any]
SHAPES: dict[str, Callable[[int], Json]] = {}
_X = [[1.0, 2.0], [3.0, 4.0]]


def shape(make: Callable[[int], Json]) -> Callable[[int], Json]:
    SHAPES[make.__name__] = make
    return make


def node(name: str, op: str, *inputs: str, **attrs: Any) -> Json:
    return {"name": name, "op": op, "inputs": list(inputs), "attrs": attrs}


def request(nodes: Iterable[Json], functions: Json | None = None, **fields: Any) -> Json:
    """The graph's input is `n0`."""
    nodes = [node("n0", "Placeholder", dtype="float32"), *nodes]
    graph = {"nodes": nodes, "functions": functions or {}}
    return {"graph": graph, "inputs": {"n0": _X}, **fields}


def function(nodes: Iterable[Json], *outputs: str) -> Json:
    inputs = [{"name": "n0", "dtype": "float32"}]
    return {"inputs": inputs, "nodes": list(nodes), "outputs": list(outputs)}


def chain(n: int, op: str = "Tanh", *more: str, **attrs: Any) -> list[Json]:
    """From `n1` to `n{n}`."""
    return [node(f"n{i + 1}", op, f"n{i}", *more, **attrs) for i in range(n)]


def names(n: int, prefix: str = "n") -> list[str]:
    return [f"{prefix}{i + 1}" for i in range(n)]


def fan(n: int, source: str = "n0") -> list[Json]:
    """`n1` to `n{n}`, no two alike."""
    constants = [node(f"c{i + 1}", "Const", value=[float(i), 0.5]) for i in range(n)]
    return constants + [node(f"n{i + 1}", "Mul", source, f"c{i + 1}") for i in range(n)]


def parts(n: int, source: str = "n0") -> list[Json]:
    """`n1` to `n{n}`, each from its own output of one node."""
    nodes = [node("times", "Const", value=[n, 1]), node("rows", "Tile", source, "times")]
    nodes += [node("axis", "Const", value=0), node("parts", "Split", "axis", "rows", num_split=n)]
    return nodes + [node(f"n{i + 1}", "Tanh", f"parts:{i}") for i in range(n)]


def condition() -> list[Json]:
    """`test` is true, which planning can't tell."""
    return [
        node("axes", "Const", value=[0, 1]),
        node("total", "Sum", "n0", "axes"),
        node("test", "Equal", "total", "total"),
    ]


def either(name: str, x: str, then: str, otherwise: str) -> Json:
    return node(name, "If", "test", x, then_branch=then, else_branch=otherwise)


@shape
def deep(n: int) -> Json:
    return request(chain(n))


@shape
def wide(n: int) -> Json:
    return request([*fan(n // 2), node("y", "AddN", *names(n // 2))])


@shape
def concatenated(n: int) -> Json:
    axis = node("axis", "Const", value=0)
    return request([*fan(n // 2), axis, node("y", "ConcatV2", *names(n // 2), "axis")])


@shape
def split(n: int) -> Json:
    return request(parts(n))


@shape
def many_inputs(n: int) -> Json:
    nodes = [node(name, "Placeholder", dtype="float32") for name in names(n)]
    return request([*nodes, node("y", "AddN", *names(n))], inputs=dict.fromkeys(names(n), _X))


@shape
def many_outputs(n: int) -> Json:
    return request(chain(n), outputs=names(n))


@shape
def many_targets(n: int) -> Json:
    return request(chain(n), outputs=["n1"], targets=names(n))


@shape
def many_controls(n: int) -> Json:
    gate = node("gate", "NoOp", *names(n // 2, "^n"))
    after = [node(name, "Neg", "n0", "^gate") for name in names(n // 2, "m")]
    return request([*chain(n // 2), gate, *after])


@shape
def controls_from_a_bundle(n: int) -> Json:
    """Each control edge is from a node that only passes many tensors on."""
    bundle = node("bundle", "IdentityN", *names(n // 2))
    after = [node(f"m{i + 1}", "Neg", f"n{i}", "^bundle") for i in range(n // 2)]
    return request([*chain(n // 2), bundle, *after])


@shape
def colocated(n: int) -> Json:
    return request({**each, "colocate": each["inputs"]} for each in chain(n))


@shape
def costly_branches(n: int) -> Json:
    nodes = [{**each, "cost": 1000} for each in fan(n // 2)]
    return request([*nodes, node("y", "AddN", *names(n // 2))])


@shape
def costly_ladder(n: int) -> Json:
    rungs = [node(f"n{i + 1}", "Maximum", f"n{i}", f"n{i // 2}") for i in range(n)]
    return request({**each, "cost": 300 if i % 3 else 1} for i, each in enumerate(rungs))


@shape
def products(n: int) -> Json:
    nodes = [node(f"p{i + 1}", "MatMul", f"n{i + 1}", "n0") for i in range(n // 2)]
    return request([*chain(n // 2), *nodes, node("y", "AddN", *names(n // 2, "p"))])


@shape
def transposes(n: int) -> Json:
    """One transpose, with many readers that can't share a region."""
    nodes = [node("order", "Const", value=[1, 0]), node("t", "Transpose", "n0", "order")]
    back = [node(f"m{i + 1}", "Transpose", f"n{i + 1}", "order") for i in range(n // 3)]
    return request([*nodes, *fan(n // 3, "t"), *back])


@shape
def wide_between_transposes(n: int) -> Json:
    nodes = [node("order", "Const", value=[1, 0]), node("t", "Transpose", "n0", "order")]
    nodes += [*parts(n, "t"), node("all", "ConcatV2", *names(n), "axis")]
    return request([*nodes, node("y", "Transpose", "all", "order")])


@shape
def constants(n: int) -> Json:
    first = node("c0", "Const", value=1.0)
    return request([first, *(node(f"c{i + 1}", "AddV2", f"c{i}", "c0") for i in range(n))])


@shape
def many_functions(n: int) -> Json:
    functions = {f"f{i}": function(chain(1), "n1") for i in range(n // 3)}
    calls = [node(f"n{i + 1}", "PartitionedCall", f"n{i}", f=f"f{i}") for i in range(n // 3)]
    return request(calls, functions)


@shape
def many_branches(n: int) -> Json:
    functions = {f"f{i}": function(chain(1), "n1") for i in range(n // 10 + 1)}
    ifs = [either(f"n{i + 1}", f"n{i}", f"f{i}", f"f{i + 1}") for i in range(n // 10)]
    return request([*condition(), *ifs], functions)


@shape
def one_branch_many_times(n: int) -> Json:
    ifs = [either(f"n{i + 1}", f"n{i}", "f", "f") for i in range(n // 20)]
    return request([*condition(), *ifs], {"f": function(chain(n // 20), f"n{n // 20}")})


@shape
def many_overrides(n: int) -> Json:
    overrides = [{"nodes": f"n{i + 1}0*", "cost": 5} for i in range(min(n // 20, 1000))]
    return request(chain(n), options={"overrides": overrides})


@shape
def long_names(n: int) -> Json:
    """A hundred nodes, each with a name of `n` characters."""
    spelt = ["n0", *(f"{'a/' * (n // 2)}{i}" for i in range(100))]
    nodes = [node(name, "Selu", before) for before, name in pairwise(spelt)]
    return request(nodes, options={"overrides": [{"nodes": "*a*a*a*/99", "cost": 5}]})


@shape
def many_variables(n: int) -> Json:
    nodes = []
    for i in range(n // 3):
        nodes.append(node(f"v{i}", "VariableV2", dtype="float32", shape=[2, 2]))
        nodes.append(node(f"set{i}", "Assign", f"v{i}", f"n{i}"))
        nodes.append(node(f"n{i + 1}", "Tanh", f"set{i}"))
    return request(nodes)


@shape
def deep_gradient(n: int) -> Json:
    return request(chain(n // 4), gradients={"of": f"n{n // 4}", "wrt": ["n0"]})


@shape
def wide_gradient(n: int) -> Json:
    nodes = [*parts(n // 4), node("y", "Pack", *names(n // 4))]
    return request(nodes, gradients={"of": "y", "wrt": ["n0", *names(n // 4)]})
