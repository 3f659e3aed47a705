"""Graph to plan to result."""
