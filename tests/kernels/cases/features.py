"""Parsing tf.train.Example records, and crossing features."""

from tests.kernels.files import example
from tests.kernels.table import Case, array

none, REQUIRED = array([], "string"), array([])
records = (
    example(x=[1.5, 2.5], ids=[3, -4, 2**40], tags=["a", ""], unread=[1]),
    example(x=[3.0, 4.0], tags=None),
    example(x=[0.0, 1.0], ids=[5], tags=["é"], seq=[1.0, 2.0, 3.0, 4.0]),
)


def parse(serialized, sparse=None, dense=None, ragged=None, **checks):
    """`dense` maps each key to a shape and a default; the others map it to a dtype."""
    sparse, dense, ragged = sparse or {}, dense or {}, ragged or {}
    return Case(
        "ParseExampleV2",
        serialized,
        none,
        *[array(list(kind), "string") for kind in (sparse, dense, ragged)],
        [default for _, default in dense.values()],
        num_sparse=len(sparse),
        sparse_types=list(sparse.values()),
        dense_shapes=[shape for shape, _ in dense.values()],
        ragged_value_types=list(ragged.values()),
        ragged_split_types=["int64", "int32"][: len(ragged)],
        **checks,
    )


LISTS = {"ids": "int64", "tags": "string"}
FIXED = {"x": ([2], REQUIRED), "seq": ([2, 2], ((9.0, 8.0), (7.0, 6.0))), "absent": ([], "none")}
PADDED = {"seq": ([None, 2], -1.0), "tags": ([None], "?"), "absent": ([None], 0.0)}
CASES = [
    parse(records, dense={"x": ([2], REQUIRED)}, expect=((1.5, 2.5), (3.0, 4.0), (0.0, 1.0))),
    *[
        parse(serialized, **features)
        for serialized in (records, records[0], records[2], none)
        for features in [
            {"sparse": LISTS, "dense": FIXED},
            {"dense": PADDED},
            {"ragged": LISTS, "sparse": {"seq": "float32"}},
        ]
    ],
    parse((b"", records[1] + records[0]), sparse={"x": "float32"}),
    parse(records, dense={"seq": ([4], REQUIRED)}, error="'seq' of example 0 is required"),
    parse(records, dense={"x": ([3], REQUIRED)}, error="must have 3 values"),
    parse(records, dense={"seq": ([None, 3], 0.0)}, error="example 2 must have a multiple of 3"),
    parse(records, dense={"x": ([2], (1.0,))}, error="a default must"),
    parse(records, sparse={"x": "int64"}, error="must be int64, got a float_list"),
    parse((records[0], records[0][:-3]), sparse=LISTS, error="example 1 is not a serialised"),
    parse(("not an example",), sparse=LISTS, error="example 0 is not a serialised"),
    Case(
        "ParseExample",
        records,
        none,
        ["ids", "tags"],
        ["x"],
        [REQUIRED],
        sparse_types=["int64", "string"],
        dense_shapes=[[2]],
    ),
    Case(
        "ParseExample", records, none, [], ["x"], [REQUIRED], sparse_types=[], dense_shapes=[[1, 2]]
    ),
    Case(
        "ParseExample",
        records[0],
        none,
        [],
        ["x"],
        [REQUIRED],
        sparse_types=[],
        dense_shapes=[[2]],
        error="rank 1",
    ),
    Case(
        "ParseSingleExample",
        records[2],
        [REQUIRED, 0.0],
        num_sparse=2,
        sparse_keys=list(LISTS),
        sparse_types=list(LISTS.values()),
        dense_keys=["x", "seq"],
        dense_shapes=[[2], [None, 2]],
        smooth=False,
    ),
]


def crossing(raw_op):
    return lambda tf, *inputs, sparse_types, **attrs: raw_op(tf)(
        **dict(zip(["indices", "values", "shapes", "dense_inputs", "sep"], inputs)), **attrs
    )


sparse = [[array([[0, 0], [0, 1], [2, 0]], "int64")], [("a", "b", "c")], [array([3, 2], "int64")]]
numbers, labels = array([[1, -2], [3, 4], [5, 2**40]], "int64"), (("x",), ("y",), ("",))


def cross(sparse, dense, buckets=None, **checks):
    return Case(
        "SparseCross",
        *sparse,
        dense,
        sparse_types=["string"] * len(sparse[0]),
        hashed_output=buckets is not None,
        num_buckets=buckets or 0,
        hash_key=0xDECAFCAFFE,
        out_type="string" if buckets is None else "int64",
        internal_type="int64",
        peer=crossing(lambda tf: tf.raw_ops.SparseCross),
        **checks,
    )


CASES += [
    *[cross(sparse, [numbers, labels], buckets) for buckets in (None, 0, 100)],
    cross([[], [], []], [numbers, numbers], 7),
    cross([[], [], []], [numbers[:0], numbers[:0]], 7),
    cross(sparse, [numbers[:2]], 7, error="one batch size"),
    Case(
        "SparseCrossV2",
        *sparse,
        [numbers],
        "+",
        sparse_types=["string"],
        peer=crossing(lambda tf: tf.raw_ops.SparseCrossV2),
    ),
]
