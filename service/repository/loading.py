"""Making a version ready to serve. It takes long, so it is done on a thread of its own."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...executor.describe import Interface, interface
from ...executor.engine import Engine
from ...executor.independence import Verdict, prove_independent
from ...executor.planner import Planner
from ...executor.wiring import Defaults
from ...executor.writes import may_write
from ...importers.files import read_model
from ...importers.folders import file_inside
from ...schemas.errors import Error
from ...schemas.requests import Query
from ...schemas.shapes import Spec
from .config import Config
from .layout import explained, model_file

# For axes of unknown size, after the first. One of these fits most sequences and images.
_GUESSES = (16, 224, 1)


class Loaded(NamedTuple):
    planner: Planner
    file: Path
    interfaces: Mapping[str | None, Interface]
    """By signature. None is that of a request that names no signature."""
    verdict: Verdict | None
    """On batching, if the inputs' shapes could be guessed."""
    class_labels: Mapping[str, list[str]]
    writes: bool
    """Whether its runs are expected to change its state."""


def load(path: Path, model_folder: Path, config: Config, engine: Engine) -> Loaded:
    file = model_file(path, config.file)
    model = read_model(file, engine.limits, config.tags)
    if config.device is not None:
        model = replace(model, graph=replace(model.graph, default_device=config.device))
    defaults = Defaults(config.signature, config.inputs, config.outputs, config.placing)
    planner = Planner(model, engine, defaults)
    interfaces = {name: interface(planner, name) for name in (None, *model.signatures)}
    problem = interfaces[None].problem
    # Without a choice in the configuration, any signature that works is worth serving.
    if problem and (config.signature or all(each.problem for each in interfaces.values())):
        raise problem
    planner.fresh_state()
    labels = {
        name: _lines(file_inside(model_folder, declared.label_file))
        for name, declared in config.declared_outputs.items()
        if declared.label_file
    }
    verdict = None if problem else _warm(planner, interfaces[None], config)
    return Loaded(planner, file, interfaces, verdict, labels, _writes(planner, interfaces))


def _writes(planner: Planner, interfaces: Mapping[str | None, Interface]) -> bool:
    """A model with signatures is judged by those, since most also have ops that restore them."""
    model = planner.model
    if not model.signatures:
        nodes = tuple(name for name in model.graph.nodes if name not in model.initializers)
        return may_write(replace(model.graph, outputs=(), targets=nodes))
    usable = {name: each for name, each in interfaces.items() if not each.problem}
    return any(may_write(planner.wiring(Query(n), each.inputs).graph) for n, each in usable.items())


def _lines(file: Path) -> list[str]:
    with explained(file):
        return file.read_text(errors="replace").splitlines()


def _warm(planner: Planner, default: Interface, config: Config) -> Verdict | None:
    """Plan for one row. It is compiled too if its shape is known. Nothing runs."""
    wiring, declared = planner.wiring(Query(), default.inputs), []
    for name, (dtype, shape) in default.inputs.items():
        if dtype is None:
            return None
        if name in config.declared_inputs:
            stated = config.declared_inputs[name]
            sizes = stated.shape if stated.reshaped is None else stated.reshaped
            shape = tuple(None if size < 0 else size for size in sizes)
        declared.append(Spec(dtype, shape))
    known = all(spec.shape is not None and None not in spec.shape[1:] for spec in declared)
    for guess in _GUESSES[:1] if known else _GUESSES:
        specs = [_one_row(spec, guess) for spec in declared]
        with suppress(Error):
            blanks = [np.broadcast_to(np.zeros((), spec.dtype), spec.dims) for spec in specs]
            wiring.answer(blanks).variant.plan("tuned" if known else "first")
            verdict = prove_independent(wiring, specs, 2)
            # TensorFlow's signatures often say scalar of an input that takes any shape.
            loose = [Spec(s.dtype, s.shape or (1,)) for s in specs]
            if verdict.obstacle and not any(s.shape for s in specs):
                with suppress(Error):
                    verdict = prove_independent(wiring, loose, 2)
            return verdict
    return None


def _one_row(spec: Spec, guess: int) -> Spec:
    sizes = enumerate((None,) if spec.shape is None else spec.shape)
    return Spec(spec.dtype, tuple((guess if axis else 1) if n is None else n for axis, n in sizes))
