"""Functions that run as plans of their own: the branches and bodies of control flow."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..kernels.registry import OPS
from ..schemas.devices import Device
from ..schemas.errors import InvalidArgument
from ..schemas.graph import Graph, Node, Ref
from ..schemas.shapes import Spec
from .annotations import Annotation
from .lru import Lru
from .passes.check import needed_with_functions
from .passes.cut import cut
from .passes.infer import infer
from .passes.inline import DEEPEST_CALL, find_function, too_deep
from .program import Program, Setting
from .run import current_run
from .variant import Variant

# A loop whose shapes change on each turn gets one plan for any shapes, after this many.
_MOST_SHAPES = 8


class Library:
    """Binds the function attributes of one graph or function body."""

    def __init__(self, graph: Graph, setting: Setting, depth: int = 0) -> None:
        self.graph, self.setting, self.depth = graph, setting, depth
        self._bound: dict[tuple[str, Device | None], Subgraph] = {}

    def bind(self, name: str, caller: Node) -> "Subgraph":
        if self.depth >= DEEPEST_CALL:
            raise too_deep(name)
        if (name, caller.device) not in self._bound:
            body = _body(self.graph, name, caller.device)
            setting = self.setting._replace(placing=self.setting.placing._replace(overrides=()))
            library = Library(body, setting, self.depth + 1)
            self._bound[name, caller.device] = Subgraph(name, body, library)
        return self._bound[name, caller.device]

    def fallen(self) -> Iterator[tuple[str, Annotation]]:
        """The nodes in these functions that could not have their device."""
        for subgraph in list(self._bound.values()):
            yield from list(subgraph.fallen.items())
            yield from subgraph.library.fallen()


def _body(graph: Graph, name: str, device: Device | None) -> Graph:
    function = find_function(graph, name)
    nodes = {
        node.name: node._replace(device=node.device.completed_by(device) if node.device else device)
        for node in function
    }
    return replace(
        function,
        nodes=nodes,
        functions=graph.functions,
        default_device=graph.default_device,
        source=graph.source,
    )


class Subgraph:
    """The executor's Callee."""

    def __init__(self, name: str, body: Graph, library: Library) -> None:
        self.name, self.library, self._body = name, library, body
        used = [OPS[node.op] for node in needed_with_functions(body) if node.op in OPS]
        self.stateful = any(definition.stateful for definition in used)
        self.writes = any(definition.writes for definition in used)
        self.fallen: dict[str, Annotation] = {}
        self._programs: Lru[Program] = Lru(_MOST_SHAPES)
        self._inferred: Lru[list[Spec]] = Lru(4 * _MOST_SHAPES)
        self._variants: dict[Hashable, Variant] = {}

    def infer(self, arguments: Sequence[Spec]) -> list[Spec]:
        specs = tuple(spec.without_value() for spec in arguments)

        def outputs() -> list[Spec]:
            graph = infer(self._program(specs).written, specs)
            return [graph.spec(ref).without_value() for ref in graph.outputs]

        return self._inferred.obtain(specs, outputs)

    def specialised(self, arguments: Sequence[Spec]) -> "Subgraph":
        return self

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        run = current_run()
        key = tuple([(x.dtype, x.shape) for x in arguments])
        variant = self._variants.get(key) or self._variant(key)
        return list(variant.run(variant.plan(run.tier), arguments, run))

    def _variant(self, key: tuple[tuple[Any, Any], ...]) -> Variant:
        if len(self._variants) >= _MOST_SHAPES:
            key = tuple((dtype, (None,) * len(shape)) for dtype, shape in key)
        if key not in self._variants:
            specs = [Spec(*entry) for entry in key]
            self._variants[key] = Variant(self._program(specs), specs)
        return self._variants[key]

    def _program(self, arguments: Sequence[Spec]) -> Program:
        body = self._body
        if len(arguments) != len(body.inputs):
            raise InvalidArgument(
                f"function '{self.name}' takes {len(body.inputs)} inputs, got {len(arguments)}"
            )
        specs = tuple(spec.of_any_size() for spec in arguments)

        def make() -> Program:
            graph = cut(body, dict(zip(map(Ref, body.inputs), specs)))
            program = Program(graph, specs, self.library)
            for name, annotation in program.annotations.items():
                if annotation.fell_back:
                    self.fallen[f"{self.name}/{name}"] = annotation
            return program

        return self._programs.obtain(specs, make)
