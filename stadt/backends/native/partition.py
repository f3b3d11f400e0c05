def with_kernels(f, e):
    return f
