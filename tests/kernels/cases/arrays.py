"""Complex parts, and the ops that join, slice, pad and rearrange."""

import numpy as np

from tests.kernels.table import Case, array, sample

x, nothing, z = sample(2, 3, 4), sample(0, 3), sample(2, 3, dtype="complex64")
words = array([["a", "b"], ["c", "d"]], "string")
NONE = array([], "int32")


def long(values):
    return array(values, "int64")


def strided(key):
    """The bounds and masks that stand for a Python index."""
    bounds, masks = [], {}
    for i, entry in enumerate(key if isinstance(key, tuple) else (key,)):
        if isinstance(entry, slice):
            bounds.append((entry.start or 0, entry.stop or 0, entry.step or 1))
            flags = {"begin": entry.start is None, "end": entry.stop is None}
        else:
            bounds.append((entry, entry + 1, 1) if isinstance(entry, int) else (0, 0, 1))
            flags = {{...: "ellipsis", None: "new_axis"}.get(entry, "shrink_axis"): True}
        for name, flag in flags.items():
            masks[f"{name}_mask"] = masks.get(f"{name}_mask", 0) | flag << i
    return list(zip(*bounds)), masks


CASES = [
    Case("Complex", sample(2, 3), sample(3)),
    Case("Complex", 1.0, np.inf, expect=np.complex64(complex(1, np.inf))),
    Case("Complex", sample(2, dtype="float64"), sample(1, dtype="float64"), Tout="complex128"),
    Case("Complex", 1, 2, error="expected inputs of float32 or float64"),
    *[Case(op, v) for op in ["Real", "Imag", "Conj", "Angle", "ComplexAbs"] for v in (z, z[0, 0])],
    Case("Angle", np.complex64([-1, 1j, 0]), expect=(np.pi, np.pi / 2, 0.0), smooth=False),
    Case("ComplexAbs", np.complex64([3e30 + 4e30j, 0]), expect=(5e30, 0.0), smooth=False),
    Case("Imag", np.complex64([1 + 2j]), expect=(2.0,)),
    *[Case("ConcatV2", [x, sample(2, 3, 4, seed=1)], axis) for axis in (0, -1)],
    Case("ConcatV2", [sample(2, 1), sample(2, 0), sample(2, 3)], long(1)),
    Case("ConcatV2", [("a",), ("b", "c")], 0, expect=("a", "b", "c")),
    Case("ConcatV2", [x], 1, expect=x, peer="TensorFlow wants two or more values"),
    Case("ConcatV2", [x, sample(2, 2, 4)], 0, error="must agree except on axis 0"),
    Case("ConcatV2", [x, sample(2, 3)], 0, error="must agree"),
    Case("ConcatV2", [x, x], 3, error="axis must be in"),
    Case("ConcatV2", [1, 2], 0, error="scalars"),
    Case("Concat", 1, [x, sample(2, 1, 4)]),
    Case(
        "ParallelConcat",
        [((1.0, 2.0),), ((3.0, 4.0),)],
        shape=[2, 2],
        expect=((1.0, 2.0), (3.0, 4.0)),
        peer="TensorFlow has it only in graphs",
    ),
    Case("ConcatOffset", 1, [(2, 2), (2, 3), (2, 5)], expect=[(0, 0), (0, 2), (0, 5)]),
    Case("ConcatOffset", 1, [(2, 2), (3, 3)], error="must agree"),
    *[Case("Pack", [x, sample(2, 3, 4, seed=1)], axis=axis) for axis in (0, 2, -1, -4)],
    Case("Pack", [1, 2, 3], expect=(1, 2, 3)),
    Case("Pack", ["a", "b"], expect=("a", "b")),
    Case("Pack", [nothing]),
    Case("Pack", [x, x[0]], error="must agree"),
    *[Case("Unpack", x, num=x.shape[axis], axis=axis) for axis in (0, 1, -1)],
    Case("Unpack", ("a", "b"), num=2, expect=["a", "b"]),
    Case("Unpack", sample(1, 2), num=1),
    Case("Unpack", x, num=3, error="num and the size"),
    Case("Split", -1, x, num_split=2),
    Case("Split", 0, (1, 2, 3, 4), num_split=2, expect=[(1, 2), (3, 4)]),
    Case("Split", 0, x, num_split=1),
    Case("Split", 0, nothing, num_split=2),
    Case("Split", 1, x, num_split=2, error="evenly"),
    Case("Split", 0, nothing, num_split=2**40, error="num_split", peer="TensorFlow tries it"),
    Case("SplitV", x, long([1, 0, 3]), 2, num_split=3),
    Case("SplitV", (1, 2, 3), (-1, 1), -1, num_split=2, expect=[(1, 2), (3,)]),
    Case("SplitV", x, (1, 1), 1, num_split=2, error="add up to 3"),
    Case("SplitV", x, (-1, -1), 1, num_split=2, error="one -1"),
    *[Case("Tile", x, multiples) for multiples in [(2, 1, 3), (1, 1, 1), long([1, 0, 2])]],
    Case("Tile", ("a", "b"), (2,), expect=("a", "b", "a", "b")),
    Case("Tile", sample(1, 1), (3, 1)),
    Case("Tile", 1.5, NONE),
    Case("Tile", x, (2, 2), error="must have rank 2"),
    Case("Tile", x, (1, -1, 1), error="negative"),
    Case("Slice", x, (1, 0, 1), (1, -1, 2), expect=x[1:, :, 1:3]),
    Case("Slice", x, long([0, 3, 0]), long([2, 0, -1])),
    Case("Slice", x, (0, 0, 0), (-1, -1, -1)),
    Case("Slice", "a", NONE, NONE),
    Case("Slice", x, (0, 2, 0), (1, 2, 1), error=r"size\[1\] must be in"),
    Case("Slice", x, (-1, 0, 0), (1, 1, 1), error=r"begin\[0\] must be in"),
    Case("Slice", x, (0, 0), (1, 1), error="must have rank 2"),
    Case("StridedSlice", ("a", "b"), (1,), (2,), (1,), shrink_axis_mask=1, expect="b"),
    Case("StridedSlice", x, long([1]), long([2**63 - 1]), long([1]), expect=x[1:]),
    Case("StridedSlice", x, (1,), (0,), (1,), shrink_axis_mask=1, begin_mask=1, expect=x[1]),
    Case("StridedSlice", x, (1,), (2,), (1,), shrink_axis_mask=1, new_axis_mask=1),
    Case("StridedSlice", x, (2,), (3,), (1,), shrink_axis_mask=1, error="out of range"),
    Case("StridedSlice", x, (0,), (1,), (0,), error="must not be 0"),
    Case("StridedSlice", x, (0, 0), (1, 1), (1, 1), ellipsis_mask=3, error="one ellipsis"),
    Case("StridedSlice", (1, 2), (0, 0), (1, 1), (1, 1), error="too many indices"),
    Case("StridedSlice", x, (0, 0), (1,), (1,), error="one length"),
    Case("StridedSliceGrad", (4,), (3,), (0,), (-2,), (1.0, 2.0), expect=(0.0, 2.0, 0.0, 1.0)),
    Case("StridedSliceGrad", (4,), (0,), (3,), (1,), (1.0, 2.0), error="must agree"),
    Case("TensorStridedSliceUpdate", (1, 2, 3), (1,), (3,), (1,), (8, 9), expect=(1, 8, 9)),
    Case("TensorStridedSliceUpdate", x, (0,), (1,), (1,), sample(4)),
    Case("TensorStridedSliceUpdate", x, (0,), (1,), (1,), sample(5), error="broadcast"),
    Case("Pad", x, ((0, 1), (0, 0), (2, 1))),
    Case("Pad", nothing, long([[1, 0], [0, 1]])),
    Case("Pad", (1, 2), ((1, 2),), expect=(0, 1, 2, 0, 0)),
    Case("Pad", x, ((0, 0),) * 3),
    Case("Pad", x, ((0, 1),), error="rows of paddings"),
    Case("Pad", (1, 2), ((-1, 0),), error="negative"),
    Case("PadV2", sample(2, 3), ((1, 2), (3, 0)), 0.5),
    Case("PadV2", ("a",), ((1, 1),), "-", expect=("-", "a", "-")),
    Case("MirrorPad", (1, 2, 3), ((2, 1),), mode="REFLECT", expect=(3, 2, 1, 2, 3, 2)),
    Case("MirrorPad", (1, 2, 3), ((3, 1),), mode="SYMMETRIC", expect=(3, 2, 1, 1, 2, 3, 3)),
    Case("MirrorPad", (1, 2, 3), ((3, 0),), mode="REFLECT", error="at most 2"),
    Case("MirrorPad", nothing, ((0, 0), (1, 1)), mode="SYMMETRIC"),
    Case("MirrorPadGrad", (1.0, 2.0, 4.0, 8.0), ((1, 1),), mode="REFLECT", expect=(10.0, 5.0)),
    Case("SpaceToDepth", sample(2, 4, 6, 3), block_size=2),
    Case("SpaceToDepth", sample(0, 3, 3, 1), block_size=3),
    Case("SpaceToDepth", sample(1, 3, 4, 1), block_size=2, error="multiple of 2"),
    Case("DepthToSpace", sample(2, 2, 3, 8), block_size=2),
    Case("DepthToSpace", sample(1, 1, 1, 6), block_size=2, error="multiple of 4"),
    Case("DepthToSpace", sample(1, 1, 1, 4), block_size=1, error="2 or more"),
    Case("SpaceToBatchND", sample(2, 3, 4, 2), (2, 3), ((1, 0), (0, 2))),
    Case("SpaceToBatchND", ((1, 2, 3),), (2,), ((0, 1),), expect=((1, 3), (2, 0))),
    Case("SpaceToBatchND", sample(0, 4, 2), (2,), ((0, 0),)),
    Case("SpaceToBatchND", x, (2,), ((0, 0),), error="multiple of 2"),
    Case("SpaceToBatchND", x, (0,), ((0, 0),), error="positive"),
    Case("BatchToSpaceND", sample(12, 2, 2, 2), (2, 3), ((1, 0), (0, 2))),
    Case("BatchToSpaceND", ((1, 3), (2, 0)), (2,), ((0, 1),), expect=((1, 2, 3),)),
    Case("BatchToSpaceND", x, (3,), ((0, 0),), error="multiple of 3"),
    Case("BatchToSpaceND", x, (2,), ((4, 3),), error="crops exceed"),
    Case("SpaceToBatch", sample(1, 3, 4, 2), ((0, 1), (0, 0)), block_size=2),
    Case("BatchToSpace", sample(4, 2, 2, 1), ((0, 1), (1, 1)), block_size=2),
]
for mode in ["REFLECT", "SYMMETRIC"]:
    CASES += [
        Case("MirrorPad", x, ((1, 1), (0, 2), (3, 1)), mode=mode),
        Case("MirrorPadGrad", sample(5, 7), ((2, 0), (1, 2)), mode=mode),
    ]

s = np.s_
for key in [
    s[-1],
    s[1, 2, -4],
    s[:, 1:],
    s[..., ::-1],
    s[None, 0, ..., None, 1:3],
    s[:, -9:9:2, 9:-9:-3],
    s[:, 2:1],
    s[:, -9::-1],
]:
    bounds, masks = strided(key)
    part = np.asarray(x[key])
    CASES += [
        Case("StridedSlice", x, *bounds, **masks, expect=part),
        Case("StridedSliceGrad", x.shape, *bounds, part, **masks),
    ]


def through_nhwc(op):
    """TensorFlow has NCHW only on a GPU."""

    def peer(tf, x, block_size, data_format):
        y = getattr(tf.raw_ops, op)(input=tf.transpose(x, (0, 2, 3, 1)), block_size=block_size)
        return tf.transpose(y, (0, 3, 1, 2))

    return peer


planes = np.arange(8, dtype="float32").reshape(1, 8, 1, 1)
pixels = array([[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]])
for op, before, after in [("DepthToSpace", planes, pixels), ("SpaceToDepth", pixels, planes)]:
    nchw = {"block_size": 2, "data_format": "NCHW", "peer": through_nhwc(op)}
    CASES += [Case(op, before, **nchw, expect=after), Case(op, sample(2, 8, 4, 6), **nchw)]
for dtype in ["bool", "uint8", "float16", "bfloat16", "complex64"]:
    v = sample(2, 2, dtype=dtype)
    CASES += [
        Case("Pack", [v[0, 0], v[0, 1]]),
        Case("Pad", v, ((1, 0), (0, 1))),
        Case("Tile", v, (2, 2)),
    ]
CASES += [Case("Split", 1, words, num_split=2), Case("Slice", words, (1, 0), (1, 2))]
