"""The ops that need control flow, and so become functions rather than lowerings."""

from collections.abc import Callable, Sequence

from .scopes import Value

STRUCTURED: dict[str, Callable[..., Sequence[Value]]] = {}
