"""The backward pass of attention on NVIDIA's tensor cores."""
