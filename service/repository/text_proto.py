"""Protobuf's text format without a schema, so that fields that we don't know can be named."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...schemas.errors import InvalidArgument, brief
from ...schemas.json_text import as_utf8

_CLOSERS = {"{": "}", "<": ">"}
_DEEPEST = 32


def parse(data: bytes) -> dict[str, Any]:
    """Every field is a list, of dicts, numbers and text."""
    from google.protobuf import text_format

    try:
        tokens = text_format.Tokenizer(as_utf8(data).decode(errors="replace").splitlines())
        return _message(tokens, "", 0)
    except text_format.ParseError as error:
        # The error quotes its whole line.
        text = str(error)
        why = text if len(text) < 200 else f"{text[:60]} ... {text[-100:]}"
        raise InvalidArgument(f"it is not in protobuf's text format: {why}") from None


def _message(tokens: Any, closer: str, depth: int) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise tokens.ParseError("its messages are nested too deeply")
    fields: dict[str, list[Any]] = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        values = fields.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        _ = tokens.TryConsume(",") or tokens.TryConsume(";")
    return fields


def _value(tokens: Any, depth: int) -> Any:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if not token or token in "}>],:":
        raise tokens.ParseError("expected a value")
    tokens.NextToken()
    if token in _CLOSERS:
        return _message(tokens, _CLOSERS[token], depth + 1)
    with suppress(ValueError):
        return int(token)
    return token


class Message:
    """A message from `parse` or in protobuf's JSON form. It remembers what was never asked for."""

    def __init__(self, fields: Any, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise InvalidArgument(f"expected '{path or 'it'}' to be a message, got {brief(fields)}")
        self._fields, self._path = fields, path and f"{path}."
        self._asked: set[str] = set()
        self._inner: list[Message] = []

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def _values(self, name: str) -> list[Any]:
        self._asked.add(name)
        found = self._fields.get(name, [])
        return found if isinstance(found, list) else [found]

    def messages(self, name: str) -> list["Message"]:
        found = [Message(value, self._path + name) for value in self._values(name)]
        self._inner += found
        return found

    def message(self, name: str) -> "Message":
        """An empty one if it isn't there."""
        return (self.messages(name) or [Message({})])[-1]

    def entries(self, name: str) -> Iterator[tuple[str, "Message"]]:
        """Of a map: each key, and a message whose `value` is the entry's."""
        for entry in self._values(name):
            message = Message(entry, self._path + name)
            if "key" in message:
                yield message.text("key"), message
            else:
                yield from ((key, Message({"value": value})) for key, value in entry.items())

    def text(self, name: str) -> str:
        value = (self._values(name) or [""])[-1]
        if not isinstance(value, str):
            raise InvalidArgument(f"expected '{self._path}{name}' to be text, got {brief(value)}")
        return value

    def integers(self, name: str) -> list[int]:
        """JSON has the 64-bit ones in quotes."""
        values = self._values(name)
        with suppress(ValueError):
            if all(type(value) in (int, str) for value in values):
                return list(map(int, values))
        raise InvalidArgument(
            f"expected whole numbers in '{self._path}{name}', got {brief(values)}"
        )

    def integer(self, name: str) -> int:
        return (self.integers(name) or [0])[-1]

    def unread(self) -> list[str]:
        own = [self._path + name for name in self._fields if name not in self._asked]
        return list(dict.fromkeys([*own, *(path for m in self._inner for path in m.unread())]))
