"""Seeded random graphs whose results are well enough conditioned to compare between tiers.

Each tensor is computed twice as the graph grows: as it is, and with every rounded result nudged. A
node that magnifies the nudges is dropped, and only exact tensors reach ops with jumps.
"""

from typing import NamedTuple

import numpy as np

import flowlane
from tests.kernels.table import Case, assert_close

# Of the op table's tolerances, for errors that add up along a graph.
SLACK = 20
SIZES = [1, 2, 3, 5, 8, 15, 16, 17, 33, 67]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 100.0, -100.0]

SMOOTH = "Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Tanh Sigmoid Erf Sin Softplus Elu"
ARITHMETIC = "AddV2 AddV2 Sub Mul Mul RealDiv SquaredDifference"
JUMPS = "Floor Ceil Rint Sign IsNan IsFinite"
COMPARISONS = "Less LessEqual Greater GreaterEqual Equal NotEqual"
INTEGER = "AddV2 Sub Mul Maximum Minimum BitwiseAnd BitwiseXor LeftShift RightShift"


class Tensor(NamedTuple):
    name: str
    value: np.ndarray
    nudged: np.ndarray
    exact: bool


class RandomGraph:
    """`graph`, `feeds` and `outputs` make a request; `expected` is its answer, node by node.

    With `devices`, about half of the nodes ask for one of them. `windows` adds convolutions.
    """

    def __init__(self, seed, nodes=16, devices=(), windows=False):
        self.rng, self.devices = np.random.default_rng(seed), devices
        self.dtype = np.dtype(self.pick(["float32", "float32", "float32", "float64"]))
        self.special = self.rng.random() < 0.5
        self.nodes, self.feeds, self.tensors = [], {}, []
        shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 2, 2, 3, 3, 4]))]
        shape = (
            [self.pick([1, 2]), *self.rng.choice(SIZES[:8], 2), self.pick(SIZES)]
            if windows
            else shape
        )
        while np.prod(shape) > 40_000:
            shape[self.rng.integers(len(shape))] = 2
        if shape and self.rng.random() < 0.08:
            shape[self.rng.integers(len(shape))] = 0
        self.tensors += [self.source(shape, fed=True), self.source(self.narrowed(shape), fed=True)]
        moves = [self.unary] * 4 + [self.binary] * 6 + [self.jump, self.choice, self.integer]
        moves += [self.reduction, self.layout, self.layout, self.product, self.row_wise]
        moves += [self.window] * 8 * windows
        for _ in range(20 * nodes):
            if len(self.tensors) < nodes + 2:
                self.pick(moves)()
        read = {name for node in self.nodes for name in node.get("inputs", ())}
        fetched = [t for t in self.tensors if t.name not in read or self.rng.random() < 0.1]
        self.expected = {t.name: t.value for t in fetched}
        self.graph, self.outputs = {"nodes": self.nodes}, list(self.expected)

    def check(self, result):
        for name, want in self.expected.items():
            assert_close(result[name], want, SLACK)

    def pick(self, options):
        options = options.split() if isinstance(options, str) else options
        return options[self.rng.integers(len(options))]

    def recent(self, kinds="f", exact=False):
        found = [t for t in self.tensors if t.value.dtype.kind in kinds and (t.exact or not exact)]
        return found[-min(self.rng.geometric(0.4), len(found))] if found else None

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.rng.integers(len(shape) + 1) :]
        return [1 if self.rng.random() < 0.25 else size for size in kept]

    def source(self, shape, fed=False, scale=1.0):
        value = np.asarray(self.rng.uniform(-2, 2, shape) * scale, self.dtype)
        if self.special and fed:
            chosen = self.rng.random(shape) < 0.03
            value = np.where(chosen, self.rng.choice(SPECIAL, shape), value).astype(self.dtype)
        return self.given(value, fed)

    def given(self, value, fed=False):
        name, value = f"n{len(self.nodes)}", np.asarray(value)
        op, attrs = ("Placeholder", {"dtype": value.dtype}) if fed else ("Const", {"value": value})
        self.nodes.append({"name": name, "op": op, "attrs": attrs})
        if fed:
            self.feeds[name] = value
        return Tensor(name, value, value, True)

    def ints(self, values):
        return self.given(np.asarray(values, np.int32))

    def add(self, op, *inputs, rounds=True, **attrs):
        if any(x is None for x in inputs):
            return None
        try:
            value = Case(op, *[x.value for x in inputs], **attrs).run(tier="reference")[0]
        except flowlane.InvalidArgument:
            return None
        exact = all(x.exact for x in inputs)
        nudged = value if exact else Case(op, *[x.nudged for x in inputs], **attrs).run()[0]
        if rounds and value.dtype.kind == "f":
            nudge = self.rng.choice([-4, 4], value.shape) * np.finfo(value.dtype).eps
            with np.errstate(all="ignore"):
                nudged, exact = np.asarray(nudged * (1 + nudge), value.dtype), False
        if value.size > 100_000 or not is_tame(value, nudged):
            return None
        name = f"n{len(self.nodes)}"
        node = {"name": name, "op": op, "inputs": [x.name for x in inputs], "attrs": attrs}
        if self.devices and self.rng.random() < 0.5:
            node["device"] = self.pick(self.devices)
        self.nodes.append(node)
        self.tensors.append(Tensor(name, value, nudged, exact))
        return self.tensors[-1]

    def unary(self):
        op = self.pick(SMOOTH + " Abs Neg Relu Relu6")
        self.add(op, self.recent(), rounds=op in SMOOTH.split())

    def binary(self):
        op, x = self.pick(ARITHMETIC + " Maximum Minimum"), self.recent()
        y = self.recent() if self.rng.random() < 0.6 else self.source(self.narrowed(x.value.shape))
        self.add(op, *self.pick([(x, y), (y, x)]), rounds=op in ARITHMETIC.split())

    def jump(self):
        self.add(self.pick(JUMPS), self.recent(exact=True), rounds=False)

    def choice(self):
        test = self.add(self.pick(COMPARISONS), self.recent(exact=True), self.recent(exact=True))
        if self.rng.random() < 0.3:
            test = self.add(self.pick("LogicalAnd LogicalOr"), test, self.recent("b"))
        self.add("SelectV2", test, self.recent(), self.recent(), rounds=False)

    def integer(self):
        dtype = self.pick("int8 uint8 int16 int32 int64 uint32")
        x, y = (self.add("Cast", self.recent("fbiu", exact=True), DstT=dtype) for _ in range(2))
        self.add("Cast", self.add(self.pick(INTEGER), x, y), DstT=self.dtype, rounds=False)

    def reduction(self):
        op, x = self.pick("Sum Mean Max Min"), self.recent()
        axes = np.flatnonzero(self.rng.random(x.value.ndim) < 0.5)
        keep = bool(self.rng.random() < 0.7)
        self.add(op, x, self.ints(axes), keep_dims=keep, rounds=op in ("Sum", "Mean"))

    def row_wise(self):
        self.add(self.pick("Softmax Softmax LogSoftmax"), self.recent())

    def layout(self):
        x = self.recent("fbiu")
        shape, rank = np.array(x.value.shape, int), x.value.ndim
        begin = self.rng.integers(shape // 2 + 1)
        op, *others = self.pick(
            [
                lambda: ("Transpose", self.ints(self.rng.permutation(rank))),
                lambda: ("Reshape", self.ints(self.rng.permutation(shape))),
                lambda: ("Slice", self.ints(begin), self.ints(shape - begin - (shape > 3))),
                lambda: ("Pad", self.ints(self.rng.integers(3, size=(rank, 2)))),
                lambda: ("ConcatV2", self.recent(), self.ints(self.rng.integers(max(rank, 1)))),
                lambda: ("ConcatV2", x, self.ints(-1)),
            ]
        )()
        self.add(op, x, *others, rounds=False)

    def product(self):
        x = self.recent()
        if x.value.ndim < 2:
            return
        inner, columns, flipped = x.value.shape[-1], self.pick(SIZES), self.rng.random() < 0.3
        if self.rng.random() < 0.3:
            self.add("BatchMatMulV2", x, x, **{self.pick("adj_x adj_y"): True})
            return
        shape = (columns, inner) if flipped else (inner, columns)
        weights = self.source(shape, fed=self.rng.random() < 0.3, scale=max(inner, 1) ** -0.5)
        self.add("BatchMatMulV2", x, weights, adj_y=bool(flipped))

    def window(self):
        x = self.recent()
        if x.value.ndim != 4:
            return
        op = self.pick("Conv2D Conv2D Conv2D DepthwiseConv2dNative MaxPool AvgPool")
        size = self.pick([(1, 1), (3, 3), (3, 3), (2, 3), (5, 1)])
        stride, dilation = self.pick([(1, 1), (1, 1), (2, 1), (1, 2)])
        attrs = {"strides": [1, stride, stride, 1], "padding": self.pick("SAME VALID")}
        if "Pool" in op:
            self.add(op, x, ksize=[1, *size, 1], **attrs)
            return
        depth = x.value.shape[3]
        made = self.pick(SIZES) if op == "Conv2D" else self.pick([1, 1, 2])
        weights = self.source((*size, depth, made), scale=max(depth * size[0] * size[1], 1) ** -0.5)
        self.add(op, x, weights, dilations=[1, dilation, dilation, 1], **attrs)


def is_tame(value, nudged):
    """Whether the nudges stay well inside the tolerance, and far from the edges of the range."""
    if value.dtype.kind == "f":
        magnitudes = np.abs(value[np.isfinite(value) & (value != 0)])
        if magnitudes.size and not 1e-20 < magnitudes.min() <= magnitudes.max() < 1e20:
            return False
    try:
        assert_close(nudged, value, SLACK / 20)
    except AssertionError:
        return False
    return True
