"""The CuPy back end: the same function with its arrays on the GPU, and its runs of arithmetic as CUDA kernels."""
