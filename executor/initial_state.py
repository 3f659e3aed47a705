"""What every instance of a model starts with: its saved values, after its initialisers have run."""

import copy
import threading
from collections.abc import Mapping
from typing import Any

from ..kernels.context import current
from ..kernels.variable import Variable
from ..schemas.model import ModelDef
from ..schemas.requests import Query
from .engine import Engine
from .passes.variables import Saved
from .run import Run, taking_turns
from .wiring import Defaults, Wiring


class InitialState:
    def __init__(self, model: ModelDef, engine: Engine) -> None:
        self._model, self._engine = model, engine
        self._variables = {
            name: Variable(name, value.dtype, value) for name, value in model.variables.items()
        }
        self._tables: dict[str, Any] | None = None if model.initializers else {}
        self._initializing = threading.Lock()

    @property
    def is_empty(self) -> bool:
        """Whether it is known that a new instance has nothing to copy."""
        return self._tables == {}

    def variables(self) -> Mapping[str, Variable]:
        self._initialized()
        return self._variables

    def fresh(self) -> dict[str, Any]:
        return {key: copy.copy(table) for key, table in self._initialized().items()}

    def _initialized(self) -> dict[str, Any]:
        with taking_turns(self._initializing):
            if self._tables is None:
                run, caller = self._engine.new_run(), current.run
                if isinstance(caller, Run):
                    run.deadline = min(run.deadline, caller.deadline)
                run.perform(lambda: self._initialize(run))
            assert self._tables is not None
            return self._tables

    def _initialize(self, run: Run) -> None:
        query = Query(outputs=(), targets=self._model.initializers)
        wiring, saved = Wiring(self._model, Defaults(), query, (), self._engine), self._variables
        wiring.assume(Saved(lambda: saved, written=saved.keys()))
        variant, run.resources = wiring.answer(()).variant, {}
        run.tier = "first"
        variant.run(variant.plan("first"), (), run)
        made = [found for found in run.resources.values() if isinstance(found, Variable)]
        self._variables = saved | {v.name: v for v in made if v.value is not None}
        self._tables = {k: v for k, v in run.resources.items() if not isinstance(v, Variable)}
