"""Op definitions, the CPU and GPU op handlers, and code generation."""
