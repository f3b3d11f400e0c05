"""The intermediate representation: structured SSA, its types, a printer and a verifier."""
