"""The separable filters' kernels for CPUs."""
