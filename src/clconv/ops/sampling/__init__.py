"""Kernels that interpolate an array at positions which other arrays give: at single points, and over regions."""
