"""Separable filters, which run along each axis of a stack of planes in turn."""
