"""Matrix products, diagonals and factorizations."""

import itertools

import numpy as np

from tests.kernels.table import Case, array, sample

square = array([[1, 2], [3, 4]])

CASES = [
    Case("MatMul", square, square, expect=array([[7, 10], [15, 22]])),
    Case("MatMul", square, square, transpose_a=True, expect=array([[10, 14], [14, 20]])),
    Case("MatMul", sample(2, 0), sample(0, 3), expect=np.zeros((2, 3), "float32")),
    Case("MatMul", sample(0, 2), square),
    Case("MatMul", sample(2, 3), sample(2, 3), error="inner sizes must agree, got 3 and 2"),
    Case("MatMul", sample(2), square, error="rank 2"),
    Case("MatMul", square, square.astype("int32"), error="one dtype"),
    Case("BatchMatMul", sample(2, 2, 3), sample(2, 3, 4)),
    Case("BatchMatMul", sample(2, 2, 3), sample(1, 3, 4), error="batch shapes"),
    Case("BatchMatMulV2", np.array([[[1j]]]), np.array([[[1 + 0j]]]), adj_x=True,
         expect=np.array([[[-1j]]])),
    Case("BatchMatMulV2", sample(2, 1, 2, 3), sample(3, 3, 4)),
    Case("BatchMatMulV2", sample(2, 3), sample(1, 1, 3, 4)),
    Case("BatchMatMulV2", sample(2, 2, 3), sample(1, 3, 4)),
    Case("BatchMatMulV2", sample(2, 3), sample(4, 3), adj_y=True),
    Case("BatchMatMulV2", sample(0, 2, 3), sample(3, 4)),
    Case("BatchMatMulV2", sample(2, 2, 0), sample(0, 4)),
    Case("BatchMatMulV2", sample(2, 2, 3), sample(3, 3, 4), error="cannot be broadcast"),
    Case("BatchMatMulV2", sample(3), sample(3, 4), error="rank 2 or more"),
    Case("BatchMatMulV3", sample(2, 2, 3), sample(3, 4), Tout="float32"),
    Case("BatchMatMulV3", array([[[100, 100]]], "int8"), array([[[2], [2]]], "int8"), Tout="int32",
         expect=array([[[400]]], "int32")),
]  # fmt: skip
for dtype in ("float16", "bfloat16", "float64", "int32", "int64"):
    CASES += [Case("MatMul", sample(2, 3, dtype=dtype), sample(3, 4, dtype=dtype))]
for flip_a, flip_b in itertools.product((False, True), repeat=2):
    a = sample(2, *(3, 4)[:: -1 if flip_a else 1], dtype="complex64")
    b = sample(2, *(4, 5)[:: -1 if flip_b else 1], dtype="complex64")
    CASES += [
        Case("MatMul", a[0], b[0], transpose_a=flip_a, transpose_b=flip_b),
        Case("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b),
        Case("BatchMatMulV2", a, b[0], adj_x=flip_a, adj_y=flip_b),
    ]
