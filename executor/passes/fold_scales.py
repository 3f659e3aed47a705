"""Fold constant per-channel scales and offsets into the convolution or product before them.

A batch norm, fused or spelt out, then costs one addition: conv(x, w) * a + b is conv(x, w * a) + b.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...kernels.builder import Builder
from ...schemas.dtypes import FLOAT32, FLOAT64
from ...schemas.graph import Graph, Node, Ref
from ...schemas.shapes import NDArray
from .prune import prune

_ADDS = ("AddV2", "Add", "BiasAdd")
_AFFINE = (*_ADDS, "Sub", "Mul", "RealDiv")
# How many of the weights' last axes run over the output's channels.
_CHANNEL_AXES = {"Conv2D": 1, "Conv3D": 1, "MatMul": 1, "DepthwiseConv2dNative": 2}


class _Chain(NamedTuple):
    """`linear`'s output times `scale` plus `offset`, as computed by `steps` more nodes."""

    linear: Node
    scale: NDArray
    offset: NDArray
    steps: int


def fold_scales(graph: Graph) -> Graph:
    if not any(node.op in _CHANNEL_AXES for node in graph):
        return graph
    readers = Counter(name for node in graph for name in node.dependencies())
    readers.update(graph.roots())
    chains: dict[str, _Chain] = {}
    stand_ins = dict(graph.stand_ins)
    for node in graph:
        if start := _start(graph, node):
            chains[node.name] = start
        elif node.op in _AFFINE and not node.controls and not node.cost:
            for side, ref in enumerate(node.inputs):
                chain = chains.get(ref.node) if readers[ref.node] == 1 else None
                if chain and (longer := _extended(graph, chain, node, side)):
                    del chains[ref.node]
                    chains[node.name] = longer
                    stand_ins[node.submitted[0]] = chain.linear.submitted[0]
    nodes = dict(graph.nodes)
    for last, chain in chains.items():
        if chain.steps > 1 or (chain.scale != 1).any():
            _rewrite(graph, nodes, graph.nodes[last], chain)
    return prune(replace(graph, nodes=nodes, stand_ins=stand_ins))


def _constant(graph: Graph, ref: Ref) -> NDArray | None:
    node = graph.nodes[ref.node]
    return node.outputs[0].value if node.op == "Const" and not node.controls else None


def _start(graph: Graph, node: Node) -> _Chain | None:
    if node.op not in _CHANNEL_AXES or node.attrs.get("transpose_b"):
        return None
    weights = _constant(graph, node.inputs[1])
    channels_last = node.attrs.get("data_format", "C").endswith("C")
    if weights is None or weights.dtype not in (FLOAT32, FLOAT64) or not channels_last:
        return None
    channels = np.prod(weights.shape[-_CHANNEL_AXES[node.op] :])
    # A constant that repeats one value may be far larger than the memory that it takes.
    return _Chain(node, np.ones(channels), np.zeros(channels), 0) if all(weights.strides) else None


def _extended(graph: Graph, chain: _Chain, node: Node, side: int) -> _Chain | None:
    operand = _constant(graph, node.inputs[1 - side])
    if (
        operand is None
        or node.device != chain.linear.device
        or node.attrs.get("data_format") == "NCHW"
    ):
        return None
    per_channel = operand.size == 1 or operand.shape[-1] == operand.size == chain.scale.size
    if not per_channel or operand.ndim > (chain.linear.outputs[0].rank or 0):
        return None
    vector, scale, offset = operand.reshape(-1).astype(FLOAT64), chain.scale, chain.offset
    with np.errstate(all="ignore"):
        if node.op in _ADDS:
            offset = offset + vector
        elif node.op == "Sub":
            scale, offset = (-scale, vector - offset) if side else (scale, offset - vector)
        elif node.op == "Mul" or side == 0:
            factor = vector if node.op == "Mul" else 1 / vector
            scale, offset = scale * factor, offset * factor
        else:
            return None
    # Extreme factors could overflow in the weights where they would not in the result.
    if not ((np.abs(scale) < 1e12).all() and (np.abs(offset) < 1e30).all()):
        return None
    return _Chain(chain.linear, scale, offset, chain.steps + 1)


def _rewrite(graph: Graph, nodes: dict[str, Node], last: Node, chain: _Chain) -> None:
    linear = chain.linear
    weights = graph.spec(linear.inputs[1]).value
    scale = chain.scale.reshape(weights.shape[-_CHANNEL_AXES[linear.op] :])
    g = Builder(nodes, linear)
    if (scale != 1).any():
        with np.errstate(all="ignore"):
            scaled = g.constant(weights * scale.astype(weights.dtype))
        nodes[linear.name] = nodes[linear.name]._replace(inputs=(linear.inputs[0], scaled.ref))
    offset = g.constant(chain.offset, weights.dtype)
    nodes[last.name] = last._replace(
        op="AddV2", inputs=(Ref(linear.name), offset.ref), attrs={}, origin=last.submitted
    )
