"""Greedy non-maximum suppression of boxes."""
