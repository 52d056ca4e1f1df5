"""Attention in 16 bits on NVIDIA's tensor cores."""
