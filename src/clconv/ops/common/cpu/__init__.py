"""What the kernels for CPUs share: the workers' loop over tasks, packing, and a GEMM microkernel."""
