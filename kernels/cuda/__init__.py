"""Clusters as CUDA source. Only `runs` needs a GPU."""
