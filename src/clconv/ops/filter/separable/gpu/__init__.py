"""The separable filters' kernels for GPUs."""
