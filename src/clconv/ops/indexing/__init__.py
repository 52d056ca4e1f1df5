"""Kernels that pick elements: resampling by tables, gathering, and the top k."""
