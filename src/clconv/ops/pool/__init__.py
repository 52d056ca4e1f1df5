"""Pooling: its problem, what its kernels share, and its algorithms."""
