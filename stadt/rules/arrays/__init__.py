"""The wider NumPy namespace, mostly as composites of the core rules."""
