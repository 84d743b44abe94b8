"""Kernels that are compiled at run time."""
