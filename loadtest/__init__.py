"""The load-testing harness. `harness.py` puts the parts together."""
