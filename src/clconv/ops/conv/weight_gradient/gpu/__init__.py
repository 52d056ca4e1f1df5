"""The weight gradient for GPUs."""
