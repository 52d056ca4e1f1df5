"""Filters whose weights do not factor into one filter for each axis."""
