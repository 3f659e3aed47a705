"""The op definitions, a family to a module. Importing this package registers them all."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    binary,
    blocks,
    casts,
    complex_parts,
    fills,
    gathering,
    graph,
    joining,
    padding,
    reductions,
    shapes,
    slicing,
    unary,
)
