"""Rank filters, of which minima and maxima are the two ends, and grey morphology with a non-flat structure."""
