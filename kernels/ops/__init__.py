"""The op definitions, a family to a module. Importing this package registers them all."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    binary,
    casts,
    fills,
    graph,
    reductions,
    shapes,
    unary,
)
