"""Forward and reverse mode, as transforms from IR to IR."""
