"""Machine code for the loop IR. Only `jit.py` knows llvmlite, and it imports it when a kernel is first needed."""
