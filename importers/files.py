"""Reads a model from a path, whatever its format."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ..schemas import json_text
from ..schemas.errors import InvalidArgument, NotFound, UnsupportedOp
from ..schemas.graph_json import read_graph
from ..schemas.limits import Limits
from ..schemas.model import ModelDef
from .folders import find_model, unzipped
from .formats import Format, detect

Tags: TypeAlias = Sequence[str] | None


def read_model(path: Path, limits: Limits, tags: Tags = None, *, alone: bool = False) -> ModelDef:
    """Read a graph or model file, or a model's folder. `tags` picks among a SavedModel's graphs.

    An ONNX file that is `alone`, as an upload is, may not take data from the files beside it.
    """
    try:
        if path.is_dir():
            return _read_file(find_model(path, path.absolute().name), limits, tags)
        if not path.is_file():
            raise NotFound(f"there is no file or folder at '{path}'")
        return _read_file(path, limits, tags, alone)
    except OSError as error:
        raise InvalidArgument(f"cannot read '{path.name}': {error.strerror}") from None


def _read_file(path: Path, limits: Limits, tags: Tags, alone: bool = False) -> ModelDef:
    detected = detect(path)
    if detected.format is Format.JSON:
        return _read_json(path, limits)
    if detected.format is Format.ZIP:
        return _read_zip(path, limits, tags)
    if detected.format is Format.ONNX:
        return _read_onnx(path, detected.text, limits, alone)
    from .tensorflow.models import read_file  # Only these formats pay for importing protobuf.

    return read_file(path, detected, limits, tags)


def _read_json(path: Path, limits: Limits) -> ModelDef:
    limits.check("max_upload_bytes", path.stat().st_size, "the file has {} bytes")
    value = json_text.loads(path.read_bytes(), limits)
    if isinstance(value, dict) and "graph" in value:
        value = value["graph"]
    return ModelDef(read_graph(value, limits))


def _read_onnx(path: Path, text: bool, limits: Limits, alone: bool) -> ModelDef:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedOp(
            f"'{path.name}' is an ONNX model, which needs an extra: pip install 'flowlane[onnx]'"
        )
    from .onnx.models import read_file

    return read_file(path, text, limits, alone)


def _read_zip(path: Path, limits: Limits, tags: Tags) -> ModelDef:
    with unzipped(path, limits) as folder:
        found = find_model(folder, path.name)
        if detect(found).format is Format.ZIP:
            raise InvalidArgument(f"expected a model in '{path.name}', got another archive")
        return _read_file(found, limits, tags)
