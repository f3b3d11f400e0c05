"""Interprets untyped IR over types, and turns each call into a primitive, an inlined body or a dynamic call."""
