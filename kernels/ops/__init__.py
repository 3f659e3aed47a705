"""The op definitions, a family to a module. Importing this package registers them all."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    binary,
    blocks,
    casts,
    complex_parts,
    convolutions,
    fills,
    gathering,
    gradients,
    graph,
    joining,
    normalization,
    padding,
    pooling,
    products,
    reductions,
    shapes,
    slicing,
    unary,
)
