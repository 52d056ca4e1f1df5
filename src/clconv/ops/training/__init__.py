"""Kernels that only training needs."""
