"""Transposed convolution on a CPU."""
