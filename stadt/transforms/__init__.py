"""Jacobians, batching, checkpoints and roots, built on the two modes."""
