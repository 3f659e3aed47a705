"""Op definitions, the CPU and GPU op handlers, and code generation."""

from . import ops

__all__ = ["ops"]
