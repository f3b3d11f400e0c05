"""The NumPy back end: IR as readable Python."""
