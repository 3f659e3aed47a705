"""How a model is to be served, and our own file that says so."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...schemas.devices import Device, parse_device
from ...schemas.errors import InvalidArgument, brief
from ...schemas.graph_json import read_object
from ...schemas.json_text import as_utf8
from ...schemas.requests import Placing, one_or_more_names, read_request


class Policy(NamedTuple):
    """Which versions to serve."""

    latest: int | None = 1
    """So many of the highest that load. None is all."""
    only: tuple[int, ...] | None = None


class Declared(NamedTuple):
    """An input or output in Triton's configuration. Shapes include the batch axis; -1 is any."""

    shape: tuple[int, ...]
    reshaped: tuple[int, ...] | None = None
    """Its shape inside the model, if that is another."""
    label_file: str = ""


@dataclass(frozen=True)
class Config:
    file: str | None = None
    tags: tuple[str, ...] | None = None
    signature: str | None = None
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    device: Device | None = None
    placing: Placing = field(default_factory=Placing)
    max_batch_size: int | None = None
    """None leaves it to the server's setting."""
    declared_inputs: Mapping[str, Declared] = field(default_factory=dict)
    declared_outputs: Mapping[str, Declared] = field(default_factory=dict)
    declared_batch_size: int | None = None
    # A change to these two loads no version again.
    policy: Policy = field(default_factory=Policy, compare=False)
    labels: Mapping[str, int] = field(default_factory=dict, compare=False)


_FIELDS = """file tags signature inputs outputs device placement overrides max_batch_size versions
    labels""".split()


def read_toml(data: bytes, base: Config) -> Config:
    """What it says, and for the rest what `base` does."""
    try:
        given = read_object(tomllib.loads(as_utf8(data).decode()), "the file", _FIELDS)
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InvalidArgument(f"it is not valid TOML: {error}") from None
    changes: dict[str, Any] = {}
    for name, value in given.items():
        if name in ("file", "signature"):
            if not isinstance(value, str):
                raise InvalidArgument(f"expected '{name}' to be text, got {brief(value)}")
            changes[name] = value
        elif name in ("tags", "inputs", "outputs"):
            changes[name] = one_or_more_names(value, f"'{name}'")
        elif name == "device":
            changes[name] = parse_device(value)
        elif name == "max_batch_size":
            changes[name] = whole_number(value, f"'{name}'")
        elif name == "versions":
            changes["policy"] = _policy(value)
        elif name == "labels":
            labels = read_object(value, "'labels'").items()
            changes[name] = {label: whole_number(n, f"label '{label}'") for label, n in labels}
        else:
            options = {key: given.get(key) for key in ("placement", "overrides")}
            changes["placing"] = read_request(None, options).query.placing
    return replace(base, **changes)


def whole_number(value: Any, what: str, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**63:
        raise InvalidArgument(
            f"expected {what} to be a whole number from {least}, got {brief(value)}"
        )
    return value


def _policy(value: Any) -> Policy:
    match value:
        case "latest":
            return Policy()
        case "all":
            return Policy(None)
        case list():
            return Policy(None, tuple(whole_number(n, "each of 'versions'") for n in value))
        case {"latest": count, **others} if not others:
            return Policy(whole_number(count, "'latest'", 1))
    raise InvalidArgument(
        f'expected \'versions\' to be "latest", "all", a list or {{latest = 2}}, got {brief(value)}'
    )
