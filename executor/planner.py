"""A model's plans, which all of its instances share."""

import copy
import threading
from collections.abc import Collection
from typing import Any

from ..schemas.model import ModelDef
from ..schemas.requests import Query, Request
from ..schemas.shapes import Spec
from .engine import Engine
from .explain import explain
from .feeds import find_tensor
from .lru import Lru
from .run import Run
from .wiring import Defaults, Wiring

_MOST_QUERIES = 32


class Planner:
    def __init__(self, model: ModelDef, engine: Engine, defaults: Defaults | None = None) -> None:
        self.model, self.engine, self.defaults = model, engine, defaults or Defaults()
        self._wirings: Lru[Wiring] = Lru(_MOST_QUERIES)
        self._pristine: dict[str, Any] | None = None
        self._initializing = threading.Lock()
        signature = model.signature(self.defaults.signature)
        for name in self.defaults.inputs or ():
            find_tensor(model.graph, name, signature.inputs if signature else {}, "input")
        for name in self.defaults.outputs or ():
            find_tensor(model.graph, name, signature.outputs if signature else {}, "output")

    @property
    def is_stateless(self) -> bool:
        """Whether a new instance is known to start with no variables or tables."""
        return self._pristine == {}

    def wired(self, query: Query, fed: Collection[str]) -> Wiring | None:
        return self._wirings.get((query, *fed))

    def wiring(self, query: Query, fed: Collection[str]) -> Wiring:
        key = (query, *fed)
        return self._wirings.get(key) or self._wirings.obtain(
            key, lambda: Wiring(self.model, self.defaults, query, fed, self.engine)
        )

    def explain(self, request: Request) -> dict[str, Any]:
        """The reply of `POST /v1/plan`. Inputs that aren't given count as they are declared."""
        given = self.wiring(request.query, request.inputs)
        values = request.inputs.values()
        arrays = [feed.read(value, request.tail) for feed, value in zip(given.feeds, values)]
        answer = given.planned(arrays)
        if answer is None:
            wiring = self.wiring(request.query, [*request.inputs, *self._not_fed(given)])
            specs = [Spec(x.dtype, x.shape) for x in arrays]
            specs += [feed.declared_spec() for feed in wiring.feeds[len(specs) :]]
            answer = wiring.sketch(specs)
        return explain(answer.variant, "tuned" if request.tier == "auto" else request.tier)

    def _not_fed(self, wiring: Wiring) -> list[str]:
        """The model's default inputs that a request left out. The graph is cut at those too."""
        fed = {feed.ref for feed in wiring.feeds}
        graph, ports = self.model.graph, wiring.signature.inputs
        names = self.defaults.inputs or ()
        return [name for name in names if find_tensor(graph, name, ports, "input") not in fed]

    def warm_up(self, request: Request) -> None:
        """Build the tuned plan for these shapes. Nothing runs, so nothing is written."""
        wiring = self.wiring(request.query, request.inputs)
        values = request.inputs.values()
        arrays = [feed.read(value, request.tail) for feed, value in zip(wiring.feeds, values)]
        wiring.answer(arrays).variant.plan("tuned")

    def fresh_state(self, run: Run) -> dict[str, Any]:
        """The variables and tables of a new instance. The initialisers run once for all."""
        with self._initializing:
            if self._pristine is None:
                run.resources = {}
                if self.model.initializers:
                    query = Query(outputs=(), targets=self.model.initializers)
                    variant = self.wiring(query, ()).answer(()).variant
                    variant.run(variant.plan("first"), (), run)
                self._pristine = run.resources
        return {name: copy.copy(resource) for name, resource in self._pristine.items()}
