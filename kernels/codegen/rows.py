"""Softmax and layer norm: a few passes over each row while it is in the first-level cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...schemas.dtypes import INT32, DType
from ...schemas.graph import Node
from ...schemas.shapes import Spec
from . import vector_math as vm
from .elementwise import unrolling
from .emitter import Emitter
from .formula import Expression, Form, Lead, Operands
from .functions import Function, Pointer
from .launch import (
    SCRATCH_BYTES,
    Arguments,
    ByItem,
    Kernel,
    Launch,
    microseconds,
    offset_of,
    unravel,
)
from .lowerings import lowers
from .target import Target
from .values import FLOATS, Type, Value
from .views import View, coalesced

Combine = Callable[[Value, Value], Value]


def fold(
    f: Function, like: Type, length: Value, term: Lead, combine: Combine, neutral: float
) -> Value:
    """Combine a row's terms into a scalar, over four vectors at a time."""
    wide, narrow = (
        f.variable(f.constant(Type(like.dtype, n * like.lanes), neutral)) for n in (4, 1)
    )
    for column, lanes, mask in f.vectors(0, length, like.lanes, 4):
        value, total = term(column, lanes, mask), wide if mask is None else narrow
        total.set(combine(total.get(), value if mask is None else mask.select(value, neutral)))
    return combine(wide.get().narrowed(combine, like.lanes), narrow.get()).across(combine)


def reader(row: Pointer) -> Lead:
    return lambda column, lanes, mask: (row + column).load(lanes, mask)


@dataclass(frozen=True)
class RowWise(Kernel):
    """A task is a row."""

    op: str
    dtype: DType
    epsilon: float
    ending: Form

    def emit(self, f: Function, target: Target) -> None:
        args, like = Arguments(f), Type(self.dtype, target.lanes(self.dtype))
        *counts, length = args.numbers(self.ending.rank)
        source, strides = args.pointer(self.dtype), args.numbers(self.ending.rank)
        operands, scratch = Operands(f, args, self.ending), f.pointer(args.scratch, self.dtype)
        with f.loop(args.begin, args.end) as task:
            indices = unravel(task, counts)
            read = reader(source + offset_of(f, indices, strides))
            if self.op == "_Normalize":
                result = self._normalized(f, like, length, read)
            else:
                result = self._softmax(f, like, length, read, scratch)
            unroll = unrolling(self.ending, target)
            operands.row(*indices).sweep(f.index(0), length, like.lanes, unroll, result)

    def _normalized(self, f: Function, like: Type, length: Value, read: Lead) -> Lead:
        count = length.cast(INT32).cast(self.dtype)
        mean = fold(f, like, length, read, Value.__add__, 0) / count

        def squared(column: Value, lanes: int, mask: Value | None) -> Value:
            deviation = read(column, lanes, mask) - mean.splat(lanes)
            return deviation * deviation

        variance = fold(f, like, length, squared, Value.__add__, 0) / count
        scale = 1 / (variance + self.epsilon).intrinsic("sqrt")
        return lambda at, n, mask: (read(at, n, mask) - mean.splat(n)) * scale.splat(n)

    def _softmax(
        self, f: Function, like: Type, length: Value, read: Lead, scratch: Pointer
    ) -> Lead:
        # The peak may miss a NaN; the sum won't.
        peak = fold(f, like, length, read, vm.at_least, -math.inf)

        def exponential(column: Value, lanes: int, mask: Value | None) -> Value:
            value = vm.exp_of_negative(read(column, lanes, mask) - peak.splat(lanes))
            (scratch + column).store(value)
            return value

        total = fold(f, like, length, exponential, Value.__add__, 0)
        if self.op == "Softmax":
            scale = 1 / total
            return lambda at, n, _: (scratch + at).load(n) * scale.splat(n)
        logarithm = vm.log(total)
        return lambda at, n, mask: read(at, n, mask) - peak.splat(n) - logarithm.splat(n)


def _fits(node: Node, inputs: Sequence[Spec]) -> bool:
    x = inputs[0]
    return x.dtype in FLOATS and x.dims[-1] * x.dtype.itemsize < SCRATCH_BYTES - 256


@lowers("Softmax", "LogSoftmax", "_Normalize", when=_fits, leads=True)
def row_wise(out: Emitter, node: Node, inputs: Sequence[View], ending: Expression) -> None:
    source = out.with_dense_rows(inputs[0])
    shape = (*coalesced(source.shape[:-1], [source, *ending.operands], 1), source.shape[-1])
    source, ending = source.as_shape(*shape), ending.mapped(lambda view: view.as_shape(*shape))
    rows = math.prod(shape[:-1])
    out.launch(
        Launch(
            RowWise(node.op, source.dtype, node.attrs.get("epsilon", 0), ending.form),
            rows,
            microseconds(4 * (16 + ending.flops) * rows * (shape[-1] + 32)),
            [*shape, source, *source.strides, *ending.arguments()],
            [*ending.in_place(), *((source, output) for output in ending.outputs)],
            ByItem(rows, source.buffer if source.is_whole else None, ending.sole_output),
        )
    )
