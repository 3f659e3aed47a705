"""Cut the graph at its feeds: each fed tensor becomes a Placeholder."""

from collections.abc import Mapping
from dataclasses import replace

from ...schemas.graph import Graph, Node, Ref
from ...schemas.shapes import Spec

PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")


def cut(graph: Graph, feeds: Mapping[Ref, Spec]) -> Graph:
    """The result's `inputs` follow the order of `feeds`."""
    nodes = dict(graph.nodes)
    moved: dict[Ref, Ref] = {}
    for ref, spec in feeds.items():
        fed, attrs = nodes[ref.node], {"dtype": spec.dtype, "shape": spec.shape}
        if fed.op in PLACEHOLDERS and ref.port == 0:
            nodes[fed.name] = fed._replace(op="Placeholder", inputs=(), controls=(), attrs=attrs)
        else:
            # The node itself stays, for its other outputs.
            name = str(ref)
            while name in nodes:  # ONNX's names may have colons
                name += ":"
            nodes[name] = Node(name, "Placeholder", attrs=attrs, origin=fed.submitted)
            moved[ref] = Ref(name)
    if moved:
        for node in list(nodes.values()):
            if not moved.keys().isdisjoint(node.inputs):
                nodes[node.name] = node._replace(inputs=tuple(moved.get(r, r) for r in node.inputs))
    return replace(
        graph,
        nodes=nodes,
        inputs=tuple(moved.get(ref, ref).node for ref in feeds),
        outputs=tuple(moved.get(ref, ref) for ref in graph.outputs),
    )
