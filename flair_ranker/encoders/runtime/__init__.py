"""Makes a forward pass fast: precision, matrix kernels and attention."""
