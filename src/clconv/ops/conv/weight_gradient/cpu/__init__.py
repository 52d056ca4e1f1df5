"""The weight gradient for CPUs."""
