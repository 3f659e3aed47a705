"""Replace each Gradients node with the graph that computes its outputs.

This comes before folding and merging, which would lose the tensors that it is taken for.
"""

from dataclasses import replace

from ...kernels.builder import Builder
from ...schemas.graph import Graph, Node


def expand_gradients(graph: Graph) -> Graph:
    if not any(node.op == "Gradients" for node in graph):
        return graph
    nodes: dict[str, Node] = {}
    for node in graph:
        if node.op == "Gradients":
            results = Builder(nodes, node).expand(node, graph.input_specs(node)) or []
            inputs = tuple(result.ref for result in results)
            node = node._replace(op="IdentityN", inputs=inputs, attrs={}, origin=node.submitted)
        nodes[node.name] = node
    return replace(graph, nodes=nodes)
