"""The ops that can run with their tensors' axes in any order, and what changes when they do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...kernels.builder import Sym
from ...kernels.registry import OPS
from ...kernels.rules import as_ints
from ...schemas.graph import Graph, Node, Ref

Order: TypeAlias = tuple[int, ...]
"""A transpose's permutation: the new axis `i` is the old axis `order[i]`."""
Rewrite: TypeAlias = Callable[[list[Sym], Order], tuple[list[Sym], dict[str, Any]]]
"""From inputs whose data is in the new order, to all the inputs and the attributes that change."""

_REDUCTIONS = frozenset({"Sum", "Mean", "Prod", "Max", "Min", "All", "Any"})
# The inputs that name axes, and those that have an entry for each axis. The rest are data, unless
# they are listed as neither.
_AXES = {"ConcatV2": -1, "Split": 0, "SplitV": 2, "GatherV2": 2, "ReverseV2": 1, "Cumsum": 1}
_AXES |= dict.fromkeys(_REDUCTIONS, 1)
_PER_AXIS = {
    "PadV2": (1,),
    "MirrorPad": (1,),
    "Tile": (1,),
    "Slice": (1, 2),
    "StridedSlice": (1, 2, 3),
}
_NEITHER = {"SplitV": 1, "GatherV2": 1}
_OTHERS = frozenset({"AddN", "Identity", "Shape", "Squeeze"})
_RANK_CHANGING_MASKS = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class Reorderable(NamedTuple):
    rank: int
    data: Sequence[Ref]
    """The inputs that take the new order."""
    dropped: Sequence[int] | None
    """The axes that the output lacks. None where it has them all, and a region can go on."""
    rewrite: Rewrite

    def output_order(self, order: Order) -> Order:
        """How the output is transposed, if the inputs are in `order`."""
        kept = [axis for axis in order if axis not in (self.dropped or ())]
        return tuple(map(sorted(kept).index, kept))


def reorderable(graph: Graph, node: Node) -> Reorderable | None:
    op, attrs = node.op, node.attrs
    if not (OPS[op].primitive or op in _AXES or op in _PER_AXIS or op in _OTHERS):
        return None
    specs = graph.input_specs(node)
    axes = [_AXES[op] % len(specs)] if op in _AXES else []
    settings = [*axes, *_PER_AXIS.get(op, ())]
    data = [i for i in range(len(specs)) if i not in settings and i != _NEITHER.get(op)]
    ranks = [specs[i].rank for i in data]
    rank = max(filter(None, ranks), default=0)
    if rank < 2 or None in ranks or any(specs[i].value is None for i in settings):
        return None
    # A tensor can't be both data and something else to one node.
    if not {node.inputs[i] for i in data}.isdisjoint(
        x for i, x in enumerate(node.inputs) if i not in data
    ):
        return None
    if op == "GatherV2" and (specs[1].rank != 1 or attrs["batch_dims"]):
        return None
    if any(attrs.get(mask) for mask in _RANK_CHANGING_MASKS) or attrs.get("squeeze_dims") == ():
        return None
    if attrs.get("incompatible_shape_error") is False:
        return None
    dropped: Sequence[int] | None = range(rank) if op == "Shape" else None
    if op == "Squeeze" or (op in _REDUCTIONS and not attrs["keep_dims"]):
        dropped = [axis % rank for axis in attrs.get("squeeze_dims") or as_ints(specs[1].value)]

    def rewrite(inputs: list[Sym], order: Order) -> tuple[list[Sym], dict[str, Any]]:
        moved, inputs = np.array(inverse(order)), list(inputs)
        for i in settings:
            value = inputs[i].spec.value
            # Only a strided slice may leave out the last axes, and its masks then cover them.
            full = (
                value
                if i in axes
                else np.concatenate(
                    [value, np.ones_like(value, shape=(rank - len(value), *value.shape[1:]))]
                )
            )
            inputs[i] = inputs[i].g.like(
                inputs[i], moved[value] if i in axes else full[list(order)]
            )
        if op == "Squeeze":
            return inputs, {"squeeze_dims": as_ints(moved[list(attrs["squeeze_dims"])])}
        if op != "StridedSlice":
            return inputs, {}
        unnamed = -1 << len(specs[1].value)
        masks = {name: attrs[name] | unnamed for name in ("begin_mask", "end_mask")}
        return inputs, {
            k: sum((m >> old & 1) << new for new, old in enumerate(order)) for k, m in masks.items()
        }

    return Reorderable(rank, [node.inputs[i] for i in data], dropped, rewrite)
