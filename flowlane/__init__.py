"""Flowlane runs tensor dataflow graphs. The names listed here are public; all else is private."""

from typing import TYPE_CHECKING, Any

from .graph import Graph
from .kernels.custom import register_op
from .model import Model, load
from .schemas.errors import (
    Cancelled,
    Conflict,
    DeadlineExceeded,
    Error,
    Forbidden,
    InvalidArgument,
    NotFound,
    Overloaded,
    ResourceExhausted,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnavailableDevice,
    UnsupportedOp,
)
from .schemas.result import Result

if TYPE_CHECKING:
    from .client.clients import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "Cancelled",
    "Client",
    "Conflict",
    "DeadlineExceeded",
    "Error",
    "Forbidden",
    "Graph",
    "InvalidArgument",
    "Model",
    "NotFound",
    "Overloaded",
    "ResourceExhausted",
    "Result",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnavailableDevice",
    "UnsupportedOp",
    "load",
    "register_op",
]


def __getattr__(name: str) -> Any:
    """Only a program that uses a client pays for importing httpx."""
    if name in ("AsyncClient", "Client"):
        from .client import clients

        return getattr(clients, name)
    raise AttributeError(f"module 'flowlane' has no attribute {name!r}")
