"""Keep what the outputs and targets need, in dependency order."""

from dataclasses import replace

from ...schemas.graph import Graph, in_dependency_order


def prune(graph: Graph) -> Graph:
    """Inputs stay even if nothing reads them, so that their positions hold."""
    return replace(graph, nodes=in_dependency_order(graph.nodes, [*graph.inputs, *graph.roots()]))
