"""The native back end: typed IR as kernels in the loop IR, and how Python calls them."""
