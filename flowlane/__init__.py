"""Flowlane runs tensor dataflow graphs. The names listed here are public; all else is private."""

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

__all__ = [
    "Cancelled",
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
