"""The ops that gather, scatter, partition and reorder."""

import numpy as np

from tests.kernels.table import Case, array, sample

x, table, words = sample(2, 3, 4), sample(5, 3), ("a", "b", "c")
NONE, PAIRS = array([], "int32"), ((1, 2), (0, 0), (1, 2))
DTYPES = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex64"]
LENIENT = {"bad_indices_policy": "IGNORE"}

# fmt: off
CASES = [
    *[Case("GatherV2", (10, 20, 30), index, 0, error=r"not in \[0, 3\)") for index in (3, -1)],
    Case("GatherV2", table, np.arange(40) // 7, 0, error=r"indices\[35\] = 5"),
    Case("GatherV2", (10, 20, 30), (2, 0, 2), 0, expect=(30, 10, 30)),
    Case("GatherV2", words, 1, 0, expect="b"),
    *[Case("GatherV2", x, at, axis) for axis in (0, 1, -1) for at in (1, ((1, 0), (1, 1)), NONE)],
    *[Case("GatherV2", x, ((2, 0), (1, 1)), axis, batch_dims=1) for axis in (1, 2)],
    Case("GatherV2", x, sample(2, 3, 5, dtype="int64", low=0, high=4), 2, batch_dims=-1),
    Case("GatherV2", x, (2, 0), 1, batch_dims=1),
    Case("GatherV2", sample(3, 0), (1, 2), 0),
    *[Case("GatherV2", sample(3, 2, dtype=d), array([2, 2], "int16"), 0) for d in DTYPES],
    Case("GatherV2", x, (0,), 3, error="axis must be in"),
    Case("GatherV2", x, ((0,),) * 3, 1, batch_dims=1, error="batch dimensions"),
    Case("GatherV2", sample(0, 2), (0,), 0, error="empty axis"),
    Case("GatherV2", x, 1.0, 0, error="indices"),
    Case("Gather", table, ((4, 0), (4, 1))),
    *[Case("GatherNd", x, at) for at in (PAIRS, (1, 2, 3), (((1,),), ((0,),)), NONE.reshape(0, 2),
                                         NONE.reshape(2, 0))],
    Case("GatherNd", words, (2,), expect="c"),
    Case("GatherNd", x, ((1, 3), (0, 1), (-1, 0)), **LENIENT),
    Case("GatherNd", x, ((0, 0), (1, 3)), error=r"indices\[1\] = \[1, 3\] is outside"),
    Case("GatherNd", x, (0, 0, 0, 0), error="too long"),
    Case("InvertPermutation", (2, 0, 1), expect=(1, 2, 0)),
    Case("InvertPermutation", NONE),
    Case("InvertPermutation", (1, 1), error="0 is missing"),
    Case("InvertPermutation", (0, 2), error="not in"),

    Case("ScatterNd", ((1,), (3,), (1,)), (1, 2, 4), (4,), expect=(0, 5, 0, 2)),
    Case("ScatterNd", PAIRS, sample(3, 4), x.shape),
    Case("ScatterNd", NONE.reshape(0, 1), sample(0, 3), (2, 3)),
    *[Case("ScatterNd", PAIRS, sample(3, dtype=d, high=9), (2, 3)) for d in DTYPES],
    Case("ScatterNd", ((4,), (1,)), (1.0, 2.0), (4,), **LENIENT, expect=(0.0, 2.0, 0.0, 0.0)),
    Case("ScatterNd", ((4,),), (1.0,), (4,), error="outside shape"),
    Case("ScatterNd", PAIRS, sample(3, 2), x.shape, error="must agree"),
    Case("ScatterNd", ((0,),), (1.0,), (0,), error="empty shape"),
    Case("TensorScatterUpdate", x, PAIRS[:2], sample(2, 4)),
    Case("TensorScatterUpdate", words, ((2,), (0,)), ("x", "y"), expect=("y", "b", "x")),
    Case("TensorScatterUpdate", (1, 2), ((0,), (0,)), (7, 8), expect=(8, 2)),
    Case("TensorScatterMax", (1.0, 2.0), ((0,), (0,)), (7.0, 7.0), expect=(7.0, 2.0), smooth=False),

    Case("DynamicPartition", (1, 2, 3), (2, 0, 2), num_partitions=3, expect=[(2,), NONE, (1, 3)]),
    Case("DynamicPartition", x, ((0, 1, 1), (1, 0, 1)), num_partitions=2),
    Case("DynamicPartition", table, 1, num_partitions=2),
    Case("DynamicPartition", words, (0, 0, 0), num_partitions=1),
    Case("DynamicPartition", sample(0, 2), NONE, num_partitions=2),
    Case("DynamicPartition", words, (0, 2, 0), num_partitions=2, error=r"not in \[0, 2\)"),
    Case("DynamicPartition", x, (0, 0, 0), num_partitions=2, error="must start with"),
    Case("DynamicStitch", [(0, 2), (1, 2)], [(1, 2), (3, 4)], expect=(1, 3, 4)),
    Case("DynamicStitch", [((3, 0), (1, 4)), 2, NONE], [sample(2, 2, 3), sample(3), sample(0, 3)]),
    Case("DynamicStitch", [(1, 0), 2], [("a", "b"), "c"], expect=("b", "a", "c")),
    Case("DynamicStitch", [NONE], [sample(0, 2)]),
    Case("DynamicStitch", [(0, -1)], [(1, 2)], error="not in"),
    Case("DynamicStitch", [(0,), (1,)], [sample(1, 2), sample(1, 3)], error="must agree"),
    Case("ParallelDynamicStitch", [(2, 0), (1,)], [sample(2, 3), sample(1, 3)]),

    *[Case("ReverseV2", x, axes) for axes in ((0,), (-1, 1), NONE)],
    Case("ReverseV2", words, (0,), expect=("c", "b", "a")),
    Case("ReverseV2", sample(0, 2), (0, 1)),
    Case("ReverseV2", x, (0, -3), error="only once"),
    Case("ReverseV2", x, (3,), error="axis must be in"),
    Case("Reverse", x, (True, False, True)),
    Case("Reverse", x, (True,), error="length of dims"),
    Case("ReverseSequence", ((1, 2, 3), (4, 5, 6)), (2, 0), seq_dim=1,
         expect=((2, 1, 3), (4, 5, 6))),
    Case("ReverseSequence", x, array([2, 1, 0, 2], "int64"), seq_dim=0, batch_dim=2),
    Case("ReverseSequence", sample(2, 0), (0, 0), seq_dim=1),
    Case("ReverseSequence", x, (4, 0), seq_dim=1, error="not in"),
    Case("ReverseSequence", x, (1,), seq_dim=1, error="batch size"),
    Case("ReverseSequence", x, (1, 1), seq_dim=0, error="must differ"),
    Case("Roll", (1, 2, 3), 1, 0, expect=(3, 1, 2)),
    Case("Roll", x, (-5, 1, 2), (2, 0, -1)),
    Case("Roll", sample(0, 2), (1,), (1,)),
    Case("Roll", x, (1, 2), (0,), error="must agree"),
    Case("Roll", x, 1, 3, error="axis must be in"),
]
# fmt: on
for kind in ["Update", "Add", "Sub", "Max", "Min"]:
    op, at = f"TensorScatter{kind}", PAIRS[: 2 if kind == "Update" else 3]
    CASES += [
        Case(op, x, at, sample(len(at), 4)),
        Case(op, sample(2, 3, dtype="int64", high=9), at, sample(len(at), dtype="int64", high=9)),
        Case(op, x, NONE.reshape(0, 2), sample(0, 4)),
        Case(op, table, ((5,),), sample(1, 3), error="outside shape"),
    ]
