"""The gradient of a convolution's weights: a matrix product that sums over the pixels."""
