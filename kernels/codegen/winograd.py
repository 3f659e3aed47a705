"""3x3 convolutions by Winograd's method: a square of outputs from far fewer multiplications.

Each patch of the image is evaluated at a few points, as the weights were beforehand; there the
convolution is one product over the channels for each point; and the results are interpolated back.
A NaN or an infinity would spread over its whole square, so the last kernel gives up on those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from operator import methodcaller

import numpy as np

from ...schemas.dtypes import FLOAT32
from ...schemas.shapes import NDArray
from ..windows import Sweep
from .blocks import Rows, multiply, offsets_of
from .elementwise import unrolling
from .emitter import Emitter
from .formula import Expression, Form, Operands
from .functions import Function
from .launch import SCRATCH_BYTES, Arguments, Kernel, Launch, microseconds, pieces, unravel
from .panels import Panels, derived, packed, panel_width
from .target import Target
from .values import Type, Value
from .vector_math import at_most, isnan, multiply_add
from .views import View

# By the side of a square. Points on both sides of 1 lose less to rounding than the usual 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# Arithmetic that takes as long as fetching one weight from memory, and as transforming one value.
_WEIGHT_FLOPS, _VALUE_FLOPS = 30, 40
_LEAST_CHANNELS = 16
# Images are taken a few at a time, so that their transforms stay in the cache.
_PASS_BYTES = 2 << 20


@cache
def _matrices(side: int) -> tuple[NDArray, NDArray, NDArray]:
    """Toom and Cook's, with a last point at infinity: for the image, the weights and the output."""
    points = np.array(_POINTS[side], float)

    def evaluation(terms: int) -> NDArray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    image = np.array([[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]])
    scales = np.array([*(np.prod(p - roots) for p, roots in zip(points, others)), 1])
    return image, evaluation(3) / scales[:, None], evaluation(side).T


def _combined(weights: NDArray, values: Sequence[Value]) -> Value:
    (first, total), *rest = sorted(
        ((float(w), x) for w, x in zip(weights, values) if w), key=lambda t: t[0] != 1
    )
    total = total * first
    for weight, value in rest:
        total = multiply_add(value, weight, total)
    return total


def _transformed(matrix: NDArray, square: Sequence[Sequence[Value]]) -> list[list[Value]]:
    across = [[_combined(weights, row) for weights in matrix] for row in square]
    return [[_combined(weights, column) for column in zip(*across)] for weights in matrix]


@dataclass(frozen=True)
class Evaluate(Kernel):
    """A task is one patch. What lies outside the image is read from a row of zeros."""

    side: int

    def emit(self, f: Function, target: Target) -> None:
        args, lanes, span = Arguments(f), target.lanes(FLOAT32), range(self.side + 2)
        counts, (height, width, channels, above, beside) = args.numbers(3), args.numbers(5)
        image, strides, zeros = args.pointer(FLOAT32), args.numbers(3), args.number()
        patches, (point_stride, patch_stride) = args.pointer(FLOAT32), args.numbers(2)
        places = f.local_array(Type(zeros.dtype), len(span) ** 2)
        with f.loop(args.begin, args.end) as task:
            item, down, across = unravel(task, counts)
            for i, j in np.ndindex(len(span), len(span)):
                y, x = down * self.side + i - above, across * self.side + j - beside
                inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = image + (item * strides[0] + y * strides[1] + x * strides[2])
                places[i * len(span) + j] = inside.select(pixel.address(), zeros)
            with f.loop(0, channels, lanes) as channel:
                pixels = [f.pointer(places[k], FLOAT32) + channel for k in range(len(span) ** 2)]
                patch = [[pixels[i * len(span) + j].load(lanes) for j in span] for i in span]
                at = patches + (task * patch_stride + channel)
                for row in _transformed(_matrices(self.side)[0], patch):
                    for value in row:
                        at.store(value)
                        at = at + point_stride


@dataclass(frozen=True)
class Interpolate(Kernel):
    """A task is one square of outputs."""

    side: int
    ending: Form

    def emit(self, f: Function, target: Target) -> None:
        args, lanes, side = Arguments(f), target.lanes(FLOAT32), self.side
        counts, (height, width, channels) = args.numbers(3), args.numbers(3)
        sums, (point_stride, patch_stride) = args.pointer(FLOAT32), args.numbers(2)
        operands, square = Operands(f, args, self.ending), f.pointer(args.scratch, FLOAT32)
        poison, span = f.variable(f.constant(Type(FLOAT32, lanes), 0)), range(side + 2)
        with f.loop(args.begin, args.end) as task:
            with f.loop(0, channels, lanes) as channel:
                at = sums + (task * patch_stride + channel)
                points = [
                    [(at + (i * len(span) + j) * point_stride).load(lanes) for j in span]
                    for i in span
                ]
                values = [x for row in _transformed(_matrices(side)[2], points) for x in row]
                for position, value in enumerate(values):
                    (square + (position * channels + channel)).store(value)
                poison.set(multiply_add(sum(values[1:], values[0]), 0, poison.get()))
            item, down, across = unravel(task, counts)
            top, left = down * side, across * side
            with (
                f.loop(top, at_most(top + side, height)) as y,
                f.loop(left, at_most(left + side, width)) as x,
            ):
                pixel = square + ((y - top) * side + x - left) * channels
                unroll = unrolling(self.ending, target)
                operands.row(item, y, x).sweep(
                    f.index(0), channels, lanes, unroll, lambda at, n, _: (pixel + at).load(n)
                )
        f.give(isnan(poison.get().across(Value.__add__)).select(f.index(1), 0))


def best_tile(out: Emitter, image: View, weights: View, sweeps: Sequence[Sweep]) -> int | None:
    """The side of the square that takes least time, or None if the direct way does."""
    *taps, depth, made = weights.shape
    lanes, value = out.target.lanes(FLOAT32), weights.value()
    if value is None or taps != [3, 3] or image.dtype != FLOAT32 or depth != image.shape[-1]:
        return None
    if not weights.is_dense:
        return None
    if any(s.stride * s.dilation > 1 for s in sweeps) or depth % lanes or made % lanes:
        return None
    if min(depth, made) < _LEAST_CHANNELS or 16 * made * FLOAT32.itemsize > SCRATCH_BYTES:
        return None

    def time(side: int | None) -> float:
        squares = image.shape[0] * math.prod(pieces(s.outputs, side or 1) for s in sweeps)
        points = (side + 2) ** 2 if side else 9
        products = points * depth * made * max(2 * squares, _WEIGHT_FLOPS)
        return float(products + (_VALUE_FLOPS * points * squares * (depth + made) if side else 0))

    return min([None, *_POINTS], key=time)


def convolve(
    out: Emitter, image: View, weights: View, sweeps: Sequence[Sweep], side: int, ending: Expression
) -> None:
    depth, made = weights.shape[2:]
    width, points = panel_width(out, weights, made), (side + 2) ** 2

    def evaluated(value: NDArray) -> NDArray:
        matrix = _matrices(side)[1]
        both_axes = np.kron(matrix, matrix).astype(FLOAT32)
        return packed(out, (both_axes @ value.reshape(9, -1)).reshape(points, depth, made), width)

    factor = Panels(derived(weights, (side, width), evaluated), made)
    image, zeros = out.with_dense_rows(image), View.of(np.zeros(depth, FLOAT32))
    grid = [pieces(sweep.outputs, side) for sweep in sweeps]
    item_bytes = points * math.prod(grid) * (depth + made) * FLOAT32.itemsize
    together = max(max(_PASS_BYTES, factor.view.buffer.nbytes) // item_bytes, 1)
    together = pieces(image.shape[0], pieces(image.shape[0], together))
    for first in range(0, image.shape[0], together):
        items = slice(first, first + together)
        part, finish = (
            image.sliced(items),
            ending.mapped(methodcaller("sliced", items)),
        )
        counts = [part.shape[0], *grid]
        tasks = math.prod(counts)
        patches, sums = (_by_point(out, image, points, tasks, n) for n in (depth, made))
        margins = [sweep.before for sweep in sweeps]
        out.launch(
            Launch(
                Evaluate(side),
                tasks,
                microseconds(_VALUE_FLOPS * patches.size),
                [
                    *counts,
                    *part.shape[1:],
                    *margins,
                    part,
                    *part.strides[:3],
                    zeros,
                    patches,
                    *patches.strides[:2],
                ],
            )
        )
        rows = Rows(
            patches.sliced(slice(None), 0, 0),
            offsets_of([tasks], patches.strides[1:]),
            [(0, depth)],
            1,
        )
        multiply(out, rows, factor, Expression.storing(sums))
        out.launch(
            Launch(
                Interpolate(side, finish.form),
                tasks,
                microseconds(_VALUE_FLOPS * sums.size),
                [*counts, *finish.shape[1:], sums, *sums.strides[:2], *finish.arguments()],
                finish.in_place(),
            )
        )


def _by_point(out: Emitter, like: View, points: int, patches: int, channels: int) -> View:
    """With a spare line after each point's values, so that they fall in different cache sets."""
    spaced = out.temporary(like, points, patches * channels + 16)
    return spaced.sliced(..., slice(patches * channels)).as_shape(points, patches, channels)
