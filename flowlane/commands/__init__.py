"""The commands, one to a module. Each has a function of its own name."""
