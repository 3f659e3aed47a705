"""ONNX asks for nodes in dependency order, but tools that edit a model often append theirs."""

from collections import defaultdict
from collections.abc import Sequence

from onnx import GraphProto, NodeProto


def dependency_order(nodes: Sequence[NodeProto]) -> list[int]:
    """Positions, as near to the file's order as they can be. Those on a cycle come last."""
    unmade = {name for node in nodes for name in node.output if name}
    readers: dict[str, list[int]] = defaultdict(list)
    waiting: dict[int, set[str]] = {}
    order: list[int] = []
    for position, node in enumerate(nodes):
        waiting[position] = _reads(node) & unmade
        for name in waiting[position]:
            readers[name].append(position)
        ready = [] if waiting[position] else [position]
        while ready:
            order.append(ready.pop())
            del waiting[order[-1]]
            for name in nodes[order[-1]].output:
                unmade.discard(name)
                for reader in readers.pop(name, ()):
                    waiting[reader].remove(name)
                    if not waiting[reader]:
                        ready.append(reader)
    return [*order, *waiting]


def _reads(node: NodeProto) -> set[str]:
    return set(node.input).union(*(_outer_names(a.g) for a in node.attribute if a.HasField("g")))


def _outer_names(graph: GraphProto) -> set[str]:
    read = {output.name for output in graph.output}.union(*map(_reads, graph.node))
    return read.difference(
        (declared.name for declared in graph.input),
        (tensor.name for tensor in graph.initializer),
        (tensor.values.name for tensor in graph.sparse_initializer),
        (name for node in graph.node for name in node.output),
    )
