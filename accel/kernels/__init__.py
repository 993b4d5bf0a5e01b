"""Kernels that belong to no backend, and the check that holds any kernel to the reference."""
