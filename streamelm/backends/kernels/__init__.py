"""numba kernels: serial, without the GIL, and compiled on first use."""
