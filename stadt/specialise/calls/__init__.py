"""Deciding what a call is: a primitive, a body to inline, or one to dispatch."""
