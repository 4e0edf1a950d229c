"""Helpers that read memory or loop, shared by CPU and GPU kernels. Their arithmetic is left to `rules`."""
