"""Optimisations, each a function from IR to IR, and the pipelines that order them."""
