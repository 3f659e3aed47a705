"""Rewrites from Graph to Graph, one to a module."""
