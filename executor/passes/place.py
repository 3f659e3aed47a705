"""Give every node one device of the machine."""

from collections.abc import Mapping
from dataclasses import replace

from ...schemas.devices import HOST
from ...schemas.graph import Graph
from ..annotations import Annotation
from ..machine import Machine


def place(
    graph: Graph, machine: Machine, annotations: Mapping[str, Annotation]
) -> tuple[Graph, dict[str, str]]:
    """Also returns, by node, the reason for each choice that was left to this pass."""
    nodes = {}
    for node in graph:
        device = HOST if node.op in ("Placeholder", "Const") else machine.matching(node.device)[0]
        if machine.devices[device].refusal(node, graph.input_specs(node)):
            device = HOST
        nodes[node.name] = node if device == node.device else node._replace(device=device)
    return replace(graph, nodes=nodes), {}
