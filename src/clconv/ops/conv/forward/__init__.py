"""The forward convolution's algorithms. The transposed convolution is built from them too."""
