"""Kernels that pick elements: resampling by tables, gathering, scattering, prefix sums and sorting."""
