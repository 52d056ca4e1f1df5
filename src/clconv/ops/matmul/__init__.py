"""Stacks of matrix products in which neither side is a layer's weights, as in attention."""
