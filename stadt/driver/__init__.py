"""Compiling, dispatching and caching."""
