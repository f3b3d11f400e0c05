"""Branches, loops and `try`."""
