"""Transposed convolution, which is also the gradient of a convolution's input."""
