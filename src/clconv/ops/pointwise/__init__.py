"""Kernels generated from a formula: pointwise maps, and reductions with their neighbours fused in."""
