"""The CPU back end: Numba kernels on explicit vectors, run by our own threads."""
