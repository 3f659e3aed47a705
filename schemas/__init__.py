"""Dtypes, tensors and their codecs, device names, the Graph, request models and errors."""
