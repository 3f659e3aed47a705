"""A TensorFlow file to a ModelDef."""

from collections.abc import Sequence
from pathlib import Path

from ...schemas.errors import InvalidArgument
from ...schemas.limits import Limits
from ...schemas.model import ModelDef
from .. import wire
from ..budget import Budget
from ..formats import Detected
from . import protos
from .graph_def import read_graph_def


def read_file(
    path: Path, detected: Detected, limits: Limits, tags: Sequence[str] | None
) -> ModelDef:
    kind = detected.format.value
    with path.open("rb") as file:
        try:
            if detected.text:
                proto = protos.parse_text(kind, file.read())
            else:
                proto = protos.parse_file(kind, file, path.stat().st_size, limits)
        except wire.Malformed as error:
            raise InvalidArgument(
                f"'{path.name}' is a {kind} that is cut off or damaged: {error}"
            ) from None
        return ModelDef(read_graph_def(proto, file, Budget(limits)))
