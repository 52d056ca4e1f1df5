"""Batch normalisation with given statistics: its problem and its algorithm."""
