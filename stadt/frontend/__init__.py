"""From a code object to untyped IR. This is the only package that knows gast."""
